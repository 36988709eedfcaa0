"""Two worked comparisons that need no file."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from finetti import datasets
from finetti.commands.compare import Comparison, compare
from finetti.commands.frame import command
from finetti.commands.result import Result
from finetti.inference.effect import Effect
from finetti.spec.commands import DemoSpec


@dataclass(frozen=True)
class Demo(Result):
    """A real trial and a simulated shop experiment."""

    ihga: Comparison
    simulated_shop: Comparison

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
    shop = compare(
        datasets.shop(200_000),
        arm="variant",
        control="old",
        metrics=["revenue"],
        adjust=["revenue_before"],
        guardrails=["p90(latency)<+2%"],
    )
    return Demo(ihga, shop)
