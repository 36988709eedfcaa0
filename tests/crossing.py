"""Random calls that cross options with each other and with every command, on small tables."""

import csv
import io
import json
import pickle
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import finetti
from finetti.spec.commands import COMMANDS

START = datetime(2026, 3, 1)
CORNERS = (
    *("lone unit in an arm", "segment lacks an arm", "all zeros", "control all zeros"),
    *("one day", "ramp", "three arms", "empty labels", "a dozen units", "refunds"),
)
_COMMANDS = (*["compare"] * 4, "describe", "predict", "decide", "plan", "check")
_COMMANDS += ("portfolio", "borrow")
_LAYOUTS = ("events", "events", "events", "units", "units", "rows", "counts", "buyers")
_AMOUNTS = ("amount", "amount - 0.3 * cost", "amount / items")
_MEANS = (*_AMOUNTS, "any(amount > 60)", "sum(amount) > 30", "share(kind)")
_QUANTILES = ("p50(cost)", "p75(sum(cost))")
_PAST = {"lift_lower": [-0.1, 0.0, -0.2], "lift_median": [0.0, 0.1, -0.1]}
_PAST |= {"lift_upper": [0.1, 0.2, 0.0]}
_MEASURING: dict[str, tuple[Any, ...]] = {
    "where": ("age > 25", "country IN ('DE', 'JP')"),
    "window": ("3d", "1d..4d"),
    "until": ("2026-03-06",),
    "lookback": ("20d",),
    "cap": ("p90", 40, "-5..40"),
    "adjust": ("age", "device", ["age", "device"]),
    "cluster": ("store",),
    "strata": ("block", ["block", "device"]),
    "by": ("country", ["country", "device"]),
}
_JUDGING: dict[str, tuple[Any, ...]] = {
    "daily": (True,),
    "planned_units": (100, 2000),
    "sequential": (True,),
    "guardrails": ("cost<+20%", "p50(cost)<+20%"),
    "min_lift": ("5%",),
    "past": (_PAST,),
    "method": ("gaussian", "bayesian-bootstrap", "bootstrap", "stick-breaking"),
    "prior": ("none", "dp:5:0,1"),
    "level": (0.8,),
    "split": ("unknown", "control=50,new=50"),
}
_NEEDED: dict[str, tuple[dict[str, Any], ...]] = {
    "predict": ({"population": 5000},),
    "decide": ({"population": 5000, "cost": 0.1},),
    "plan": ({"lift": "10%", "runs": 100}, {"units": 900, "runs": 100}, {"runs": 100}),
    "check": ({"runs": 100},),
    "portfolio": ({"experiment": "test"},),
    "borrow": ({"treatment": "new", "pool": "march"},),
}


@dataclass(frozen=True)
class Call:
    """``chosen`` options are the random ones. With ``saved``, the data go through two files."""

    command: str
    layout: str
    corner: str | None
    saved: bool
    data: pl.DataFrame
    fixed: dict[str, Any]
    chosen: dict[str, Any]

    def __repr__(self) -> str:
        fixed = {name: value for name, value in self.fixed.items() if name != "events"}
        return f"{self.command} {self.layout} {self.corner} {self.saved=} {fixed} {self.chosen}"

    def without(self, option: str) -> "Call":
        return replace(self, chosen={k: v for k, v in self.chosen.items() if k != option})

    def run(self, folder: Path) -> Any:
        options, data = self.fixed | self.chosen, self.data
        if options.get("method", "gaussian") != "gaussian":
            options["draws"] = 200
        if self.saved:
            kept = {k: options.pop(k) for k in list(options) if k in COMMANDS["sketch"].options()}
            data = [folder / "0.sketch", folder / "1.sketch"]
            for half, path in enumerate(data):
                finetti.sketch(self.data.filter(pl.col("store") % 2 == half), output=path, **kept)
        return getattr(finetti, self.command)(data, **options)


def random_call(seed: int) -> Call:
    """A call that the manual allows."""
    rng = np.random.default_rng(seed)

    def pick(choices: Any) -> Any:
        return choices[rng.integers(len(choices))]

    command, corner = pick(_COMMANDS), pick(CORNERS) if rng.random() < 0.6 else None
    layout = pick([each for each in _LAYOUTS if (command, each) != ("portfolio", "buyers")])
    saved = command != "portfolio" and layout != "buyers" and rng.random() < 0.12
    users, orders = _shop(rng, corner, has_history=command == "borrow")
    data, fixed = _laid_out(layout, users, orders)
    ranks = not (saved or layout == "buyers" or command in ("predict", "decide", "borrow"))
    metrics = rng.choice(_MEANS + _QUANTILES * ranks, pick((1, 1, 2)), replace=False).tolist()
    known = COMMANDS[command].options()
    fixed |= {"arm": "arm", "metrics": metrics} | pick(_NEEDED.get(command, ({},)))
    fixed |= {"seed": 1} if "seed" in known else {}
    call = Call(command, layout, corner, saved, data, fixed, {})
    for name, values in (_MEASURING | _JUDGING).items():
        if name in known and rng.random() < 0.25 and _is_allowed(call, name, value := pick(values)):
            call = replace(call, chosen=call.chosen | {name: value})
    return call


def _is_allowed(call: Call, option: str, value: Any) -> bool:
    """Whether the manual lets this option join those chosen so far."""
    metrics, chosen, command = call.fixed["metrics"], call.chosen, call.command
    if call.layout == "buyers" and option not in {"cap", *_JUDGING} - {"daily"}:
        return False
    has_mean = bool(set(metrics) - set(_QUANTILES))
    ranks = not (call.saved or call.layout == "buyers" or command == "borrow")
    are_rows_ranked = "unit" in call.fixed and "p50" in str([metrics, chosen.get("guardrails")])
    has_several_values = are_rows_ranked or "cluster" in chosen or "amount / items" in metrics
    return {
        "window": call.layout == "events",
        "lookback": call.layout == "events" and has_mean,
        "adjust": has_mean,
        "cluster": not (command == "plan" and "cap" in chosen),
        "cap": bool(set(metrics) & set(_AMOUNTS)) and not (call.saved and value == "p90"),
        "until": call.layout != "counts",
        "daily": call.layout != "counts" and not call.saved,
        "planned_units": "units" not in call.fixed,
        "sequential": "planned_units" not in chosen,
        "guardrails": not call.saved and (ranks or "p50" not in str(value)),
        "past": command != "plan" or len(call.fixed.keys() & {"lift", "units"}) > 0,
        "method": value == "gaussian" or not (call.saved or command in ("plan", "borrow")),
        "prior": chosen.get("method") not in ("gaussian", "bootstrap")
        and (value == "none" or not has_several_values),
        "split": command not in ("plan", "check", "borrow") and call.corner != "three arms",
    }.get(option, True)


def _shop(
    rng: np.random.Generator, corner: str | None, *, has_history: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Users, in stores that were randomized whole, and their orders."""
    n = 12 if corner == "a dozen units" else 480
    store = np.arange(n) // 2
    hours = rng.integers(0, 20 if corner == "one day" else 8 * 24, n // 2)[store // 12]
    labels = ["control", "new", *["other"] * (corner == "three arms"), *["march"] * has_history]
    arm = np.array(labels, dtype=object)[store // 2 % len(labels)]
    if corner == "ramp":
        arm[(hours < 96) & (store % 7 > 0)] = "control"
    if corner == "lone unit in an arm":
        arm[np.flatnonzero(arm == "new")[1:]] = "control"
    country = rng.choice(np.array(["DE", "JP", "US"], dtype=object), n)
    if corner == "segment lacks an arm":
        country[(arm == "new") & (country == "JP")] = "DE"
    if corner == "empty labels":
        country[rng.random(n) < 0.1], arm[:4] = None, None
    users = pl.DataFrame(
        {"user": np.arange(n), "arm": list(arm), "store": store, "block": store // 60}
        | {"test": store // 12 % 2, "country": list(country), "age": rng.integers(18, 70, n)}
        | {"device": rng.choice(["phone", "desk"], n // 2)[store]}
        | {"exposed_at": [START + timedelta(hours=int(h), minutes=7) for h in hours]}
    )
    who = np.repeat(np.arange(n), rng.poisson(rng.gamma(2, 1.5, n)))
    amount = rng.lognormal(3, 0.8, len(who)).round(2)
    amount[(corner == "all zeros") | ((corner == "control all zeros") & (arm[who] != "new"))] = 0
    amount[(corner == "refunds") & (rng.random(len(who)) < 0.3)] *= -2
    when = (
        rng.integers(0, 23, len(who)) if corner == "one day" else rng.integers(-200, 330, len(who))
    )
    orders = pl.DataFrame(
        {"user": who, "amount": amount, "cost": rng.gamma(4, 2, len(who)).round(1)}
        | {"items": rng.integers(1, 4, len(who)), "kind": rng.choice(["a", "b"], len(who))}
        | {"ordered_at": [START + timedelta(hours=int(h), minutes=9) for h in when]}
    )
    return users, orders


def _laid_out(
    layout: str, users: pl.DataFrame, orders: pl.DataFrame
) -> tuple[pl.DataFrame, dict[str, Any]]:
    if layout == "events":
        return users, {"unit": "user", "events": {"orders": orders}}
    if layout == "rows":
        return users.join(orders, on="user"), {"unit": "user", "time": "exposed_at"}
    totals = orders.group_by("user").agg(pl.sum("amount", "cost", "items"), pl.min("kind"))
    table = users.join(totals, on="user", how="left").sort("user")
    table = table.fill_null(0).with_columns(pl.col("kind").fill_null("a"))
    if layout == "counts":
        return table.with_columns(copies=1 + pl.col("user") % 3).drop("user"), {"count": "copies"}
    if layout == "buyers":
        sizes = dict(users.drop_nulls("arm").group_by("arm").len().sort("arm").rows())
        return table.filter(pl.col("items") > 0), {"visitors": sizes}
    return table, {"time": "exposed_at"}


def findings(call: Call, result: Any) -> dict[str, Any]:
    """Check every form of ``result``, and return what it found, without its settings."""
    found = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    for text in (str(result), result.to_markdown()):
        assert not re.search(r"\b(nan|inf)\b", text)
    rows = list(csv.DictReader(io.StringIO(result.to_csv())))
    assert len(rows) == result.to_polars().height
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()
    if account := found.get("rows"):
        assert account["read"] == account["used"] + sum(account["left_out"].values())
        events = sum(table.height for table in call.fixed.get("events", {}).values())
        assert account["read"] == call.data.height + events * (1 + call.saved)
    return {name: value for name, value in found.items() if name != "settings"}


def twins(call: Call) -> Iterator[tuple[str, Call, dict[str, Any]]]:
    """Other calls that must give the same figures, each with the fields of the rows to compare."""
    data, chosen, overall = call.data, call.chosen, {"segment": None}
    yield "shuffled", replace(call, data=data.sample(fraction=1, shuffle=True, seed=0)), {}
    if call.saved:
        yield "from rows", replace(call, saved=False), {}
        return
    yield "from pandas", replace(call, data=data.to_pandas()), {}
    for option in chosen.keys() & {"by", "daily", "min_lift"}:
        yield f"without {option}", call.without(option), overall
    if where := chosen.get("where"):
        yield "filtered", replace(call.without("where"), data=data.filter(pl.sql_expr(where))), {}
    if (last := call.fixed["metrics"][-1]) in _AMOUNTS:
        yield "alone", replace(call, fixed=call.fixed | {"metrics": last}), {"metric": last}
    if call.command == "portfolio":
        fixed = {name: value for name, value in call.fixed.items() if name != "experiment"}
        own = replace(call, command="compare", data=data.filter(test=0), fixed=fixed)
        yield "one experiment", own, {"experiment": "0"}


def figures(result: Any, fields: dict[str, Any]) -> dict[tuple[Any, ...], Any]:
    """The sizes and estimates in the rows of ``result`` that have these fields, if any."""
    keys = [key for key in ("experiment", "metric", "arm", "by", "segment") if key not in fields]
    return {
        (*map(row.get, keys), name): row[name]
        for row in result.to_rows()
        if all(row.get(field, value) == value for field, value in fields.items())
        for name in ("n", "n_control", "observed", "observed_control", "difference_median", "cap")
        if row.get(name) is not None
    }
