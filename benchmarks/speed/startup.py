"""Every command as a whole process, on a small file and on a large one."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import finetti
from benchmarks.speed.harness import Case, python, run

FINETTI = Path(sys.executable).with_name("finetti")

_TEA_TASTING = """
import polars as pl, tea_tasting as tt
experiment = tt.Experiment({{name: tt.Mean(name) for name in {metrics!r}}}, variant={arm!r})
data = pl.read_csv({path!r}, schema_overrides=dict.fromkeys({metrics!r}, pl.Float64))
print(experiment.analyze(data, control={control!r}, all_variants=True))
"""


def cases() -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as name, mock.patch.dict(os.environ):
        folder = Path(name)
        # Every library has its bytecode after the first of a case's runs, as after pip install.
        os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
        finetti.datasets.shop(64_000).write_csv(shop := folder / "shop.csv")
        if public := os.environ.get("FINETTI_TEST_DATA"):
            hillstrom = Path(public) / "hillstrom.csv"
            yield from _beside_a_script(
                folder, hillstrom, "segment", "No E-Mail", ["spend", "conversion"]
            )
        yield from _beside_a_script(folder, shop, "variant", "old", ["revenue", "orders"])
        yield from _every_command(folder, shop)
        finetti.datasets.shop(10_000_000).write_parquet(large := folder / "shop.parquet")
        yield from _every_command_on_many_rows(folder, large)


def _beside_a_script(
    folder: Path, path: Path, arm: str, control: str, metrics: list[str]
) -> Iterator[Case]:
    arguments = ["compare", str(path), "--arm", arm, "--control", control]
    arguments += [f"--metric={metric}" for metric in metrics]
    script = python(_TEA_TASTING.format(path=str(path), arm=arm, control=control, metrics=metrics))
    peer = "tea-tasting script"
    yield Case(f"compare {path.name}", [FINETTI, *arguments], script, peer, target=2)
    # With nowhere to find or keep bytecode, every run is like the first on a fresh machine.
    cold = [sys.executable, "-B", "-X", f"pycache_prefix={folder / 'empty'}"]
    ours, theirs = [*cold, FINETTI, *arguments], [*cold, *script[1:]]
    yield Case(f"compare {path.name}, first run", ours, theirs, peer, target=2, repeats=2)


def _every_command(folder: Path, shop: Path) -> Iterator[Case]:
    groups = folder / "groups.csv"
    groups.write_text("group,n,mean,sd\nT,9000,10.6,20\nC1,9000,10,20\nC2,9000,10.2,20\n")
    commands: dict[str, list[str | Path]] = {"--version": [], "--help": [], "demo": []}
    commands["borrow"] = [groups, "--treatment", "T", "--control", "C1"]
    baseline = python("import numpy, polars")
    for name, arguments in (commands | _on_rows(folder, shop)).items():
        job = [FINETTI, *name.split(), *arguments]
        yield Case(name, job, baseline, "importing NumPy and Polars", repeats=3)


def _every_command_on_many_rows(folder: Path, shop: Path) -> Iterator[Case]:
    read = f"pl.read_parquet({str(shop)!r}, columns=['variant', 'revenue'])"
    test = f"tt.Experiment(revenue=tt.Mean('revenue')).analyze({read}, control='old')"
    script = python(f"import polars as pl, tea_tasting as tt; print({test})")
    for name, arguments in _on_rows(folder, shop).items():
        job = [FINETTI, *name.split(), *arguments]
        yield Case(f"{name}, 10 million rows", job, script, "tea-tasting script", repeats=2)


def _on_rows(folder: Path, shop: Path) -> dict[str, list[str | Path]]:
    columns = [shop, "--arm", "variant", "--metric", "revenue"]
    experiment = [*columns, "--control", "old"]
    return {
        "describe": columns,
        "compare --by country": experiment,
        "compare --html": [folder / "page.html", *experiment],
        "predict": [*experiment, "--population", "1000000"],
        "decide": [*experiment, "--population", "1000000"],
        "plan": [*experiment, "--lift", "10%"],
        "check": experiment,
        "sketch": [*columns, "--output", folder / "shop.sketch"],
    }


if __name__ == "__main__":
    run(cases())
