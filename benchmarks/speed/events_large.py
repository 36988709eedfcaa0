"""The topic ``events`` at 20 million users, and then the memory that a billion events take."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed import events
from benchmarks.speed.harness import Case, run
from benchmarks.speed.tables import compare_process

USERS = 20_000_000
_FILES, _ROWS_PER_FILE, _COPIES = 10, 5_000_000, 20


def billion() -> Iterator[Case]:
    """Fifty million different orders, each file of them linked twenty times to spare the disk."""
    with TemporaryDirectory() as folder:
        users, orders = Path(folder, "exposures.parquet"), Path(folder, "orders")
        seen = events.exposures(USERS)
        seen.write_parquet(users)
        orders.mkdir()
        for part in range(_FILES):
            events.orders(seen["user"], _ROWS_PER_FILE, part).write_parquet(
                orders / f"{part}.parquet"
            )
            for copy in range(1, _COPIES):
                (orders / f"{part}-{copy}.parquet").hardlink_to(orders / f"{part}.parquet")
        del seen
        yield Case(
            f"A billion events for {USERS:,} users, in Parquet",
            compare_process([users], unit="user", events=str(orders), metrics="amount"),
            most_mib=3 * 1024,
            repeats=1,
        )


def cases() -> Iterator[Case]:
    yield from events.cases(USERS)
    yield from billion()


if __name__ == "__main__":
    run(cases())
