"""False alarms on rare conversions, summed exactly over every outcome."""

import numpy as np
from scipy import stats

from benchmarks.calibration.harness import FALSE_ALARMS, FALSE_ALARMS_A_SIDE, percent, print_table
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.dirichlet.mean import dirichlet_means
from finetti.stats.dirichlet.prior import end_masses
from finetti.stats.distributions.contrast import Contrast

EXPECTED_EVENTS = np.geomspace(0.05, 30, 120)
SMALLER_SHARES = (50, 48, 46, 45, 44, 42, 40, 35, 30, 25, 20, 10, 5, 1)


def posteriors(n, n_other):
    """The default posterior after each plausible count of events."""
    most = int(stats.poisson.isf(1e-7, EXPECTED_EVENTS[-1] * n / min(n, n_other)))
    ends = end_masses(n, n_other)
    counts = range(min(most, n) + 1)
    return dirichlet_means(
        [Atoms(np.array([0.0, 1.0]), ends + np.array([n - k, k])) for k in counts]
    )


def first_below(arm, others, chance):
    """The least count in the other arm at which this arm's chance of being greater is less."""
    low, high = 0, len(others)
    while low < high:
        middle = (low + high) // 2
        below = Contrast(arm, others[middle]).p_greater < chance
        low, high = (low, middle) if below else (middle + 1, high)
    return low


def worst_rates(n, n_large):
    """The highest rate of false alarms over the event rates: in all, and on one side."""
    small, large = posteriors(n, n_large), posteriors(n_large, n)
    wins, losses = (np.array([first_below(a, large, p) for a in small]) for p in (0.975, 0.025))
    rates = EXPECTED_EVENTS[n / 2 > EXPECTED_EVENTS, None] / n
    weights = stats.binom.pmf(np.arange(len(small)), n, rates)
    above = (weights * stats.binom.cdf(wins - 1, n_large, rates)).sum(axis=1)
    below = (weights * stats.binom.sf(losses - 1, n_large, rates)).sum(axis=1)
    return (above + below).max(), max(above.max(), below.max())


def rows():
    for n in (30, 60, 120, 200, 270, 500, 5000):
        larger = [round(n * (100 - share) / share) for share in SMALLER_SHARES]
        both, one = np.max([worst_rates(n, n_large) for n_large in larger], axis=0)
        yield f"{n:,}", percent(both, most=FALSE_ALARMS), percent(one, most=FALSE_ALARMS_A_SIDE)


if __name__ == "__main__":
    print_table(
        "Worst exact false-alarm rate on rare conversions: 14 splits from 50/50 to 99/1, and 0.05 "
        "to 30 expected events in the smaller arm",
        ["Smaller arm", "In all", "On one side"],
        rows(),
    )
