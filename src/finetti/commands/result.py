"""What all results share: plain data out, and ways to show and save themselves."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from finetti.commands.call import Call
from finetti.data.output import write_whole
from finetti.errors import MissingExtraError
from finetti.inference.experiment import Experiment
from finetti.records import flat_rows, plain
from finetti.sketching.model import Sketch
from finetti.stats.arrays import Seed
from finetti.words import listed

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import xarray

Destination = str | os.PathLike[str] | None

_KEYS = ("metric", "experiment", "arm", "segment")


@dataclass(frozen=True, eq=False)
class Result:
    """Base of the frozen dataclasses that commands return.

    A result prints as on the command line, and shows with its plots in a notebook. Each ``to_``
    method that takes a ``path`` also saves its text there, whole or not at all.

    Attributes
    ----------
    inputs
        The files and URLs that were read, which no output may replace.
    call
        What was asked for, in a form that may be passed around.
    details
        Whether the readout shows every table.
    """

    # The command's name, and the field that holds one record for each row of the result's table.
    command: ClassVar[str]
    records: ClassVar[str]

    inputs: tuple[Any, ...] = field(default=(), repr=False, compare=False, kw_only=True)
    call: Call | None = field(default=None, repr=False, compare=False, kw_only=True)
    details: bool = field(default=False, repr=False, compare=False, kw_only=True)

    def __str__(self) -> str:
        return self._rendered("text").rstrip("\n")

    # Python would otherwise try to loop over a result by number.
    __iter__ = None

    def __getitem__(self, key: str | tuple[str, ...]) -> Any:
        """A metric's record, as in ``result["revenue"]``, or ``result["revenue", "new", "DE"]``.

        After the metric come any experiment, the arm, unless there is only one, then any segment.
        A label that two columns share is written as ``"country=DE"``. A decision's records go by
        their arm.
        """
        held, labels = getattr(self, self.records), key if isinstance(key, tuple) else (key,)
        names = [name for name in _KEYS if held and hasattr(held[0], name)]
        if len(labels) > len(names):
            raise KeyError(f"In result[{key!r}], give no more than {listed(names) or 'nothing'}.")
        wanted = dict(zip(names, labels, strict=False))
        records = [r for r in held if "segment" in wanted or _is_overall(r)]
        for name in names:
            known = list(dict.fromkeys(filter(None, (getattr(r, name, None) for r in records))))
            if name in wanted:
                records = [r for r in records if wanted[name] in _spellings(r, name)]
            if not records or (name not in wanted and len(known) > 1):
                raise KeyError(f"In result[{key!r}], the {name} must be one of {listed(known)}.")
        if len({getattr(record, "by", None) for record in records}) > 1:
            raise KeyError(f"Several columns have that segment. Write it as '{records[0].by}=...'.")
        return records[0]

    def __contains__(self, name: object) -> bool:
        """Whether the result has a metric, or for a decision an arm, of this name."""
        records = getattr(self, self.records)
        return any(name == (r.metric if hasattr(r, "metric") else r.arm) for r in records)

    @property
    def sketched(self) -> Sketch | None:
        """The summary of the data that this result rests on, if it had data."""
        held = (self, *(getattr(self, each.name) for each in fields(self)))
        sketches = (each.sketch if isinstance(each, Experiment) else each for each in held)
        return next((each for each in sketches if isinstance(each, Sketch)), None)

    @property
    def meanings(self) -> dict[str, str]:
        """What each metric is, in words."""
        metrics = self.sketched.metrics if self.sketched else ()
        return {each.name: each.words for each in metrics if each.words}

    def _repr_html_(self) -> str:
        return self._rendered("notebook")

    def with_details(self) -> Self:
        """The same result, whose readouts show every table, as with ``details=True``."""
        return replace(self, details=True)

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON values: what ``--json`` prints."""
        result: dict[str, Any] = plain(self)
        return result

    def to_rows(self) -> list[dict[str, Any]]:
        """One flat dictionary for each row, with nested names joined, as in ``lift_median``."""
        return flat_rows(getattr(self, self.records))

    def to_polars(self) -> pl.DataFrame:
        """The result as a tidy Polars table."""
        import polars as pl

        return pl.DataFrame(self.to_rows(), infer_schema_length=None)

    def to_pandas(self) -> pd.DataFrame:
        """The result as a tidy pandas table."""
        try:
            import pandas as pd
        except ImportError as error:
            raise MissingExtraError("to_pandas needs pandas: pip install pandas") from error
        return pd.DataFrame(self.to_rows())

    def to_html(self, path: Destination = None) -> str:
        """One self-contained page, with plots."""
        return self._rendered("html", path)

    def to_markdown(self, path: Destination = None) -> str:
        """The readout as GitHub-flavoured Markdown."""
        return self._rendered("markdown", path)

    def to_csv(self, path: Destination = None) -> str:
        """The result's table, at full precision."""
        return self._rendered("csv", path)

    def to_arviz(self, draws: int = 4000, *, rng: Seed = None) -> xarray.Dataset:
        """Independent draws of each posterior in the result's table, in the form ArviZ takes.

        The dimensions are ``chain``, ``draw`` and ``row``. Each posterior is drawn on its own, so
        the draws carry no correlation between rows or variables.
        """
        from finetti.report import render

        return render.to_dataset(self, draws, rng)

    def _rendered(self, form: str, path: Destination = None) -> str:
        # The report is the layer above. This is the one place that calls up to it.
        from finetti.report import render

        text = render.rendered(self, form)
        if path is not None:
            write_whole(path, text, form, self.inputs)
        return text


def _is_overall(record: object) -> bool:
    return getattr(record, "segment", None) is None


def _spellings(record: object, name: str) -> tuple[object, ...]:
    label = getattr(record, name, None)
    return (label, f"{getattr(record, 'by', '')}={label}") if name == "segment" else (label,)
