"""Shorthands for tests of the data layer."""

from finetti.data.read import open_table, patiently
from finetti.data.table import Wanted
from finetti.spec.reading import ReadSpec

ARM_AND_VALUE = Wanted(labels=("arm",), numbers=("value",))


def read(source, wanted, spec, consume):
    with open_table(source, wanted, spec) as table:
        return patiently(consume, table)


def table_of(source, wanted=ARM_AND_VALUE, **options):
    """Every wanted column of ``source``, in the wanted order."""
    found = read(
        source, wanted, ReadSpec(**options), lambda table: table.frame.collect().to_native()
    )
    return found.select(name for name in wanted.names if name in found.columns)


def rows_of(source, wanted=ARM_AND_VALUE, **options):
    return table_of(source, wanted, **options).rows()


def saved(folder, content, name="rows.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
