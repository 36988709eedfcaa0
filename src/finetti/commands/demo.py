"""Two worked comparisons that need no file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, cast

from finetti import datasets
from finetti.commands.compare import Comparison, compare
from finetti.commands.decorator import command
from finetti.commands.result import Result
from finetti.inference.effect import Effect
from finetti.spec.commands import DemoSpec

_USERS = 60_000
# The shop's experiment file. Its tables are simulated in memory, in place of the files.
SHOP: dict[str, Any] = {
    "data": "exposures.parquet",
    "unit": "user",
    "arm": "variant",
    "control": "old",
    "by": "country",
    "guardrails": ["slow<+2%"],
    "events": {
        "orders": {"data": "orders.parquet", "where": "status = 'paid'"},
        "visits": "visits.parquet",
        "users": "users.parquet",
    },
    "metrics": {
        "revenue": {"value": "orders.amount", "window": "14d"},
        "bought": {"value": "any(orders)", "window": "14d"},
        "basket": "orders.amount / orders",
        "retained": {"value": "any(visits)", "window": "7d..14d"},
        "slow": "p90(visits.latency)",
    },
}


@dataclass(frozen=True)
class Demo(Result):
    """A real trial, and a simulated shop experiment whose raw ``tables`` have so many rows."""

    ihga: Comparison
    simulated_shop: Comparison
    tables: dict[str, int] = field(repr=False)

    command = "demo"
    records = "effects"

    @property
    def effects(self) -> tuple[Effect, ...]:
        return (*self.ihga.effects, *self.simulated_shop.effects)


@command(DemoSpec, needs_data=False)
def demo(data: Any, spec: DemoSpec) -> Demo:
    """Compare the arms of both built-in data sets."""
    ihga = compare(
        datasets.ihga(),
        arm="group",
        count="people",
        metrics=["hospitalizations"],
        lower_is_better=["hospitalizations"],
    )
    tables = datasets.shop_tables(_USERS)
    events = {name: tables[name] for name in SHOP["events"]}
    paid = SHOP["events"]["orders"] | {"data": tables["orders"]}
    options = SHOP | {"data": tables["exposures"], "events": events | {"orders": paid}}
    shop = cast(Any, compare)(**options)
    return Demo(ihga, shop, {name: table.height for name, table in tables.items()})
