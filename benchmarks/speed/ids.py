"""What the search for repeated ids adds to one mean on 24.5 million simulated rows."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.speed.harness import Case, run
from benchmarks.speed.tables import ROWS, compare, revenue


def cases() -> Iterator[Case]:
    table = revenue()
    orders = {
        "sorted": np.arange(ROWS),
        "random": np.random.default_rng(0).integers(2**62, size=ROWS),
    }
    with tempfile.TemporaryDirectory() as folder:
        for order, ids in orders.items():
            rows = table.with_columns(user_id=ids)
            rows.write_parquet(path := Path(folder, "rows.parquet"))
            for form, data in [("Polars", rows), ("parquet", path)]:
                checked, unchecked = (partial(compare, data, 0, unit=u) for u in (None, "none"))
                name = f"{form}, with a column of {order} ids"
                yield Case(name, checked, unchecked, "--unit none", target=1 / 1.05, repeats=15)


if __name__ == "__main__":
    run(cases())
