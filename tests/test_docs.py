"""Every example in the README and docs/ runs, in order, in an empty folder.

``python`` blocks are executed and ``pycon`` blocks are doctests; a page's blocks share their names.
In a ``console`` block each ``$`` line is run by the shell. It must print what is shown below it,
where ``...`` stands for anything, and succeed unless what is shown is finetti's refusal. A
``toml`` or ``csv`` block that follows a line ending in `name.toml`: is saved under that name.
"""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/**/*.md")])
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
FILE_NAME = re.compile(r"`([\w-]+\.(?:toml|csv))`:\s*\Z")
LINK = re.compile(r"\]\((?!\w+:|#)([^)#]+)")
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def run_doctest(source, names, page, line):
    test = doctest.DocTestParser().get_doctest(source, names, page.name, str(page), line)
    report = []
    result = doctest.DocTestRunner(optionflags=FLAGS).run(
        test, out=report.append, clear_globs=False
    )
    assert not result.failed, "".join(report)
    names.update(test.globs)


def run_commands(source):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for command, shown in COMMAND.findall(source):
        done = subprocess.run(
            command,
            shell=True,
            env=os.environ | {"PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        story = f"$ {command}\n{done.stdout}"
        assert done.returncode == (2 if shown.startswith("finetti:") else 0), story
        if shown.strip():
            assert doctest.OutputChecker().check_output(shown, done.stdout, FLAGS), story


def run_examples(page):
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, source = block.groups()
        line = text.count("\n", 0, block.start(2))
        if language == "python":
            exec(compile("\n" * line + source, page, "exec"), names)
        elif language == "pycon":
            run_doctest(source, names, page, line)
        elif language == "console":
            run_commands(source)
        elif named := FILE_NAME.search(text, 0, block.start()):
            Path(named[1]).write_text(source, encoding="utf-8")


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    run_examples(page)


@each_page
def test_links_lead_to_files(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    assert [link for link in LINK.findall(prose) if not (page.parent / link).exists()] == []


@pytest.mark.parametrize(
    "block",
    ["pycon\n>>> 1 + 1\n3", "python\nassert 1 > 2", "console\n$ echo a\nb", "console\n$ exit 1"],
)
def test_a_wrong_example_fails(block, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```{block}\n```\n")
    with pytest.raises(AssertionError):
        run_examples(page)
