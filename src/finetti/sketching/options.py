"""The sketch options: checked against each other before any row is read, recorded and compared."""

from collections.abc import Mapping
from typing import Any

from finetti.data.paths import is_path
from finetti.data.urls import public_name
from finetti.errors import OptionError
from finetti.sketching.recipe import SUMMARY_FORM, not_a_covariate
from finetti.spec.events import Source
from finetti.spec.expression import UNNAMED
from finetti.spec.measuring import MeasureSpec, parse_unit
from finetti.spec.metric import recorded_metrics
from finetti.words import folded


def check_for_rows(spec: MeasureSpec) -> None:
    """Refuse options that cannot both hold for rows."""
    if spec.events and spec.unit is None:
        raise OptionError("--events needs --unit, the id column that joins the two tables.")
    if spec.count is not None and spec.unit is not None:
        raise OptionError(
            "--count makes each row many units, and --unit makes many rows one unit. Give one "
            "of them; --cluster works with either."
        )
    if spec.visitors and (
        spec.events or spec.dimensions() or spec.adjust or spec.cluster or spec.time
    ):
        raise OptionError(
            "--visitors says nothing of the other units but their number, so it cannot go with "
            "--by, --strata, --time, --adjust, --cluster or --events. Give a table of all units, "
            "with --events."
        )
    if spec.lookback and not spec.events:
        raise OptionError(
            "--lookback reads earlier events, so it needs --events. "
            "For a column of the main table, give --adjust."
        )
    if any(each.column == spec.arm for each in spec.covariates):
        raise not_a_covariate(str(spec.arm), "the arm")
    others = {"by": spec.by, "unit": [spec.unit], "cluster": [spec.cluster], "count": [spec.count]}
    for option, names in (others | {"strata": spec.strata}).items():
        if spec.arm is not None and spec.arm in names:
            raise OptionError(f"--arm and --{option} both name {spec.arm!r}. Change one.")
    if same := [name for name in spec.strata if name in (spec.unit, spec.cluster)]:
        raise OptionError(
            f"--strata {same[0]!r} names what was randomized, so each stratum would have one arm. "
            "Name the blocks or pairs within which the arms were drawn."
        )


def check_for_days(spec: MeasureSpec) -> None:
    """Refuse options about days, now that the table is known to hold rows and no summary."""
    if spec.time is not None and folded(spec.time) == "none" and not spec.events:
        raise OptionError("--time none has no effect without --events. Leave it out.")
    if spec.totals:
        raise OptionError(f"--totals is for summary tables, with no --metric. {SUMMARY_FORM}")
    if spec.visitors and spec.given("daily"):
        raise OptionError("--visitors gives no day for the other units, so --daily cannot be used.")


def settings_of(spec: MeasureSpec) -> dict[str, Any]:
    """The options that shape a sketch and were given, as JSON values."""
    settings = MeasureSpec.of(spec).recorded()
    if spec.metrics:
        settings["metrics"] = recorded_metrics(spec.metrics)
    if len(spec.by) == 1:
        settings["by"] = spec.by[0]
    if events := {name: _recorded(source) for name, source in spec.events.items()}:
        is_bare = list(events) == [UNNAMED] and isinstance(events[UNNAMED], str)
        settings["events"] = events[UNNAMED] if is_bare else events
    return settings


def setting_key(option: str, value: Any) -> object:
    """What two ways of writing one setting have in common."""
    if option == "events":
        tables = value if isinstance(value, Mapping) else {UNNAMED: ""} if value else {}
        # Each shard has files of its own.
        return {
            name: {k: v for k, v in each.items() if k != "data"} if isinstance(each, dict) else {}
            for name, each in tables.items()
        }
    if option == "unit":
        value = value and parse_unit(value, "--unit")
    if option == "by" and isinstance(value, str):
        value = [value]
    if isinstance(value, list):
        keys = [folded(each) for each in value]
        return sorted(keys) if option in ("metrics", "by", "strata") else keys
    return folded(value) if isinstance(value, str) else value


def _recorded(source: Source) -> str | dict[str, str]:
    data = public_name(source.data) if is_path(source.data) else "a table"
    own = {key: value for key, value in vars(source).items() if key != "data" and value}
    return {"data": data, **own} if own else data
