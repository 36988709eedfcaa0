"""A result's posteriors as draws, in the layout that ArviZ reads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np

from finetti import limits
from finetti.commands.result import Result
from finetti.errors import MissingExtraError, OptionError
from finetti.stats.arrays import Seed
from finetti.stats.distributions.distribution import Distribution

if TYPE_CHECKING:
    import xarray

# The draws are independent, but ArviZ's diagnostics ask for several chains.
_CHAINS = 4
_IDENTIFIERS = ("experiment", "metric", "arm", "by", "segment")


def to_dataset(result: Result, draws: int, rng: Seed) -> xarray.Dataset:
    """One variable for each kind of posterior in the result's records; NaN where a row has none."""
    try:
        import xarray
    except ImportError as error:
        raise MissingExtraError("to_arviz needs ArviZ: pip install arviz") from error
    if draws < _CHAINS or draws % _CHAINS:
        raise OptionError(f"The draws fill {_CHAINS} chains, so ask for a multiple of {_CHAINS}.")
    records, generator = getattr(result, result.records), np.random.default_rng(rng)
    limits.DRAWS.check(draws * len(records), "The table of draws")
    variables: dict[str, Any] = {}
    for row, record in enumerate(records):
        for name in (each.name for each in fields(record) if each.repr):
            if isinstance(posterior := getattr(record, name), Distribution):
                if name not in variables:
                    variables[name] = np.full((_CHAINS, draws // _CHAINS, len(records)), np.nan)
                variables[name][..., row] = posterior.draws(draws, rng=generator).reshape(
                    _CHAINS, -1
                )
    if not variables:
        raise OptionError("This result holds no posterior to draw from.")
    return xarray.Dataset(
        {name: (("chain", "draw", "row"), values) for name, values in variables.items()},
        {"chain": range(_CHAINS), "draw": range(draws // _CHAINS), "row": _labels(records)},
    )


def _labels(records: Sequence[object]) -> list[str]:
    """A segment's column is named only where there are several."""
    columns = {getattr(record, "by", None) for record in records} - {None}
    names = [name for name in _IDENTIFIERS if name != "by" or len(columns) > 1]
    return [", ".join(filter(None, (getattr(r, name, None) for name in names))) for r in records]
