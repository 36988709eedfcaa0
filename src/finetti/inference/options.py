"""The options that every comparison shares."""

from collections.abc import Mapping, Sequence
from typing import Literal

from finetti.sketching.options import SketchOptions
from finetti.stats.dirichlet.prior import ExplicitPrior

Method = Literal["exact", "gaussian", "bayesian-bootstrap", "bootstrap", "stick-breaking"]


class InferenceOptions(SketchOptions, total=False):
    """How arms are compared.

    Attributes
    ----------
    control
        The control arm's label.
    lower_is_better
        A metric for which a fall is the win.
    prior
        default, none (alpha -> 0), or an explicit prior such as beta:1,1 or dp:5:0,10,100.
    level
        The mass of each interval; 95% unless given.
    method
        How the posterior is computed; exact unless given.
    draws
        Draws for the resampling methods; 10,000 unless given.
    seed
        The seed for anything random. One is chosen and reported unless given.
    split
        The planned allocation, such as old=90,new=10, for the sample-ratio check.
    """

    control: str | float | bool | None
    lower_is_better: str | Sequence[str] | None
    prior: str | ExplicitPrior | None
    level: str | float | None
    method: Method | None
    draws: float | None
    seed: int | None
    split: str | Mapping[str, float] | None


class CompareOptions(InferenceOptions, total=False):
    """What a verdict requires.

    Attributes
    ----------
    guardrails
        A bound on a metric's lift that shipping requires, such as 'latency<+2%'.
    min_lift
        The smallest lift that matters, such as 1% or 0.01.
    sequential
        Give a verdict that stays valid however often you look.
    """

    guardrails: str | Sequence[str] | None
    min_lift: str | float | None
    sequential: bool | None
