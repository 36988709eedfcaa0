"""A pool of processes works, or fails at once with the remedy."""

import subprocess
import sys

SCRIPT = """
import multiprocessing, finetti

def mean(last):
    return finetti.compare({"control": [1.0, 2.0], "new": [1.0, last]}).effects[0].observed

def pooled(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        try:
            return pool.map_async(mean, [5.0]).get(60)
        except finetti.FinettiError as error:
            return error

if __name__ == "__main__":
    print(pooled("fork"), mean(3.0), pooled("fork"), pooled("spawn"), sep="\\n")
"""


def test_a_fork_after_a_comparison_names_the_way_that_works(tmp_path):
    (tmp_path / "pooled.py").write_text(SCRIPT)
    run = subprocess.run([sys.executable, tmp_path / "pooled.py"], capture_output=True, text=True)
    before, own, after, spawned = run.stdout.splitlines()
    assert (before, own, spawned) == ("[3.0]", "2.0", "[3.0]")
    assert 'get_context("spawn")' in after
