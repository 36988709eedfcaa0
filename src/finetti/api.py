"""The commands as functions: each analysis, with a result that can show itself."""

from __future__ import annotations

from collections.abc import Callable, ValuesView
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import ParamSpec, TypeVar

from finetti.commands import borrow as _borrow
from finetti.commands import check as _check
from finetti.commands import compare as _compare
from finetti.commands import decide as _decide
from finetti.commands import describe as _describe
from finetti.commands import plan as _plan
from finetti.commands import predict as _predict
from finetti.commands import sketch as _sketch
from finetti.commands.result import Result
from finetti.data.database import is_url, public_url
from finetti.data.paths import is_path
from finetti.report.readout import Readout

P = ParamSpec("P")
R = TypeVar("R", bound=Readout)


class Description(Readout, _describe.Description):
    """What `describe` returns: a summary of each metric in each of the ``arms``."""


class Comparison(Readout, _compare.Comparison):
    """What `compare` returns: a ``verdict``, the ``effects``, and the health checks."""


class Borrowing(Readout, _borrow.Borrowing):
    """What `borrow` returns: the ``effects`` with and without the ``reservoir`` of controls."""


class Prediction(Readout, _predict.Prediction):
    """What `predict` returns: the ``predictions`` of future totals."""


class Decision(Readout, _decide.Decision):
    """What `decide` returns: the ``best`` of the ``actions``, and what each is worth."""


class Plan(Readout, _plan.Plan):
    """What `plan` returns: a new experiment's ``sizes``, or a running one's ``extensions``."""


class Check(Readout, _check.Check):
    """What `check` returns: the ``checks`` of each method on resampled experiments."""


class Sketch(Readout, _sketch.SketchResult):
    """What `sketch` returns: a summary that any command takes in place of rows."""


def _presenting(analyse: Callable[P, Result], kind: type[R]) -> Callable[P, R]:
    """``analyse``, with its result copied into ``kind``. It cannot import the report itself."""

    @wraps(analyse)
    def public(*args: P.args, **options: P.kwargs) -> R:
        result = analyse(*args, **options)
        assert is_dataclass(result)
        shown = kind(**{each.name: getattr(result, each.name) for each in fields(result)})
        data, events = (
            _files(args[0] if args else options.get("data")),
            _files(options.get("events")),
        )
        vars(shown).update(_command=analyse.__name__, _data=data, _inputs=[data, events])
        return shown

    public.__module__ = __name__  # So that it pickles, as multiprocessing needs.
    return public


def _files(source: object) -> list[object]:
    """The files and URLs among a call's data, without any password."""
    items = source.values() if isinstance(source, dict) else source
    listed = items if isinstance(items, ValuesView | list | tuple) else [source]
    return [public_url(item) if is_url(item) else item for item in listed if is_path(item)]


describe = _presenting(_describe.describe, Description)
compare = _presenting(_compare.compare, Comparison)
borrow = _presenting(_borrow.borrow, Borrowing)
predict = _presenting(_predict.predict, Prediction)
decide = _presenting(_decide.decide, Decision)
plan = _presenting(_plan.plan, Plan)
check = _presenting(_check.check, Check)
sketch = _presenting(_sketch.sketch, Sketch)
