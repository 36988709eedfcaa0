"""Priors for an arm's distribution: the default, none, or one that the user states."""

from __future__ import annotations

from typing import Literal, Protocol, runtime_checkable

import numpy as np

from finetti.stats.arrays import Floats
from finetti.stats.dirichlet.atoms import Atoms

_AS_GOOD_AS_HALF = 0.495


@runtime_checkable
class ExplicitPrior(Protocol):
    """A DP(alpha, F0) prior, given to every arm."""

    def atoms(self) -> Atoms:
        """F0 as atoms whose masses sum to alpha."""
        ...


Prior = Literal["default", "none"] | ExplicitPrior


def end_masses(n: float, n_other: float) -> Floats:
    """The default prior's masses at the bottom and top of the range, a row for each component.

    One observation is shared between the ends as (u, 1 - u) or (1 - u, u) with equal chance,
    where u is the smaller arm's share of the units.

    >>> end_masses(1000, 3000).tolist()
    [[0.25, 0.75], [0.75, 0.25]]
    """
    smaller = min(n, n_other)
    share = smaller / (n + n_other)
    # A split this near a half was planned as one, and a single component is half the work.
    if share > _AS_GOOD_AS_HALF:
        return np.full((1, 2), 0.5 + _rare_event_margin(smaller, 0.5))
    masses = np.array([[share, 1 - share], [1 - share, share]])
    masses += _rare_event_margin(smaller, share)
    return masses


def _rare_event_margin(smaller: float, share: float) -> float:
    """A little more mass at each end where single outcomes would pass for wins.

    Without it, 8 events against 2 in arms of under 280, and 3 or 4 against 0 at splits up
    to 70/30, lift the exact rate of false alarms to about 7%.
    """
    small_arms = min(max(24 / smaller - 0.06, 0.0), 0.12)
    slightly_uneven = max(min(4 * (0.5 - share), share - 0.25), 0.0)
    return small_arms + slightly_uneven


def default_prior_masses(n: float, n_other: float) -> Floats:
    """`end_masses` on four points: the lowest, the runner-up, the highest, the runner-up.

    Each arm has its own two extremes. An end's mass goes to the further of the two, but for a
    share u that goes to the nearer. With equal arms this halves the weight of a lone whale, which
    wins back most of the power that the prior would cost on heavy tails.

    >>> default_prior_masses(1000, 1000).tolist()
    [[0.25, 0.25, 0.25, 0.25]]
    """
    share = min(n, n_other) / (n + n_other)
    return np.repeat(end_masses(n, n_other), 2, axis=1) * [1 - share, share, 1 - share, share]
