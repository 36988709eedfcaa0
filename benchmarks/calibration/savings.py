"""The average units to a verdict at 80% power, for finetti and for three usual tests.

Thousands of runs go through a stand-in for `compare`: the same covariates, cap and boundary, on a
Gaussian score. A sample of runs goes through `compare` itself, from raw events, to check it.
"""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np
import polars as pl
from scipy import stats

import finetti
from benchmarks.calibration.harness import FALSE_ALARMS, percent, print_table, public_data
from benchmarks.calibration.looks import multiple
from finetti.stats.sequential import planned_constant

RUNS, CHECKED_RUNS, LIFT, POWER, LOOKS = 2000, 16, 0.2, 0.8, 14
LOOKBACK, WINDOW = 270, 28
EFFECTS = ("More buyers", "Larger baskets", "Whales alone")
# Runs grow by steps of a hundredth of the formula's size for a t-test.
STEPS, _BANK, _AT_ONCE = 250, 8000, 100
# The columns of `Shop.columns`, after the constant.
SPEND, CAPPED, TOTAL, RECENT, COUNT, RECENT_COUNT, RECENCY, CAPPED_TOTAL, CAPPED_RECENT = range(9)
HISTORY = [TOTAL, RECENT, COUNT, RECENT_COUNT, RECENCY]
ANALYSES = {
    "t": (SPEND, []),
    "cuped": (SPEND, [TOTAL]),
    "valid": (CAPPED, [CAPPED_TOTAL]),
    "finetti": (CAPPED, [*HISTORY, CAPPED_TOTAL, CAPPED_RECENT]),
    "uncapped": (SPEND, HISTORY),
}


def p99(values):
    return np.quantile(values[values != 0], 0.99, method="inverted_cdf")


@dataclass(frozen=True)
class Shop:
    """Orders by ``user``, on a ``day`` counted from everyone's exposure."""

    name: str
    users: int
    user: np.ndarray
    day: np.ndarray
    amount: np.ndarray

    def total(self, first, last, values=1.0):
        return np.bincount(
            self.user, values * ((first <= self.day) & (self.day < last)), self.users
        )

    @cached_property
    def spend(self):
        return self.total(0, WINDOW, self.amount)

    @cached_property
    def history(self):
        counts = [self.total(-LOOKBACK / k, 0) for k in (1, 6, 36)]
        totals = [self.total(-LOOKBACK / k, 0, self.amount) for k in (1, 6)]
        recency, capped = np.sign(counts).sum(axis=0), (x.clip(0, p99(x)) for x in totals)
        return np.column_stack([*totals, *counts[:2], recency, *capped])

    def outcomes(self, effect, who, rng):
        """The spend of these control and treated users. Each effect lifts the mean alike."""
        control, treated = self.spend[who]
        if effect == "More buyers":
            control = control * (rng.random(len(control)) < 1 / (1 + LIFT))
        elif effect == "Larger baskets":
            treated = treated * (1 + LIFT)
        elif effect == "Whales alone":
            whales = self.spend[self.spend > p99(self.spend)]
            treated = treated * (
                1 + LIFT * self.spend.sum() / whales.sum() * (treated >= whales.min())
            )
        return np.array([control, treated])

    def columns(self, spend, who):
        """(arms, users, columns), capped at the pooled percentile."""
        own = np.stack([np.ones_like(spend), spend, spend.clip(0, p99(spend))], axis=-1)
        return np.concatenate([own, self.history[who]], axis=-1)

    def step(self, effect):
        """The users that each arm gains at a step. Only an effect on whales adds much variance."""
        everyone, signal = (
            np.tile(np.arange(self.users), (2, 1)),
            stats.norm.ppf([0.975, POWER]).sum(),
        )
        spend = self.outcomes(effect if effect == "Whales alone" else None, everyone, None)
        return round(spend.var(axis=1).sum() * (signal / self.spend.mean() / LIFT) ** 2 / 100)


def shops(rng):
    if (orders := public_data("cdnow_orders.csv")) is not None:
        days = (orders["date"].str.to_datetime() - datetime(1997, 10, 1)).dt.total_days()
        ids, user = np.unique(orders["customer"].to_numpy(), return_inverse=True)
        yield Shop("CDNOW", len(ids), user, days.to_numpy(), orders["dollars"].to_numpy())
    for name, sigma in (("Simulated, light tails", 0.5), ("Simulated, heavy tails", 1.5)):
        users = 100_000
        rates = rng.gamma(0.5, 0.2 / WINDOW / 0.5, users)
        user = np.repeat(np.arange(users), rng.poisson(rates * (LOOKBACK + WINDOW)))
        # Half of the variance of an order's logarithm is its user's own, and so persists.
        logs = rng.normal(size=users)[user] + rng.normal(size=len(user))
        days = rng.integers(-LOOKBACK, WINDOW, len(user))
        yield Shop(name, users, user, days, 30 * np.exp(sigma * logs / np.sqrt(2)))


def scores(sums, outcome, covariates):
    """The normal score of the adjusted difference, from each arm's sums of products."""
    kept = np.array([outcome, *covariates]) + 1
    n, means = sums[..., :1, 0], sums[..., 0, kept] / sums[..., :1, 0]
    within = sums[..., kept[:, None], kept] - n[..., None] * means[..., None] * means[..., None, :]
    within, gaps, n = within.sum(axis=0), means[1] - means[0], n[0, ..., 0]
    # In the first steps, a capped covariate may equal the raw one.
    ridge = (1e-9 * within[..., 1:, 1:] + 1e-9) * np.eye(len(covariates))
    slopes = np.linalg.solve(within[..., 1:, 1:] + ridge, within[..., 1:, :1])[..., 0]
    left = within[..., 0, 0] - np.vecdot(slopes, within[..., 1:, 0])
    variance = left.clip(1e-12) / (n - 1 - len(covariates)) / n
    return (gaps[..., 0] - np.vecdot(slopes, gaps[..., 1:])) / np.sqrt(variance)


def paths(shop, effect, rng):
    """Each analysis's (runs, steps) scores. Steps come from a bank of shuffles of the shop."""
    count = _BANK * (size := shop.step(effect))
    shuffles = ([rng.permutation(shop.users) for _ in range(count // shop.users + 1)] for _ in "ab")
    who = np.array([np.concatenate(each)[:count] for each in shuffles])
    steps = shop.columns(shop.outcomes(effect, who, rng), who).reshape(2, _BANK, size, -1)
    bank, found = steps.mT @ steps, {name: [] for name in ANALYSES}
    for _ in range(RUNS // _AT_ONCE):
        sums = np.array([arm[rng.integers(_BANK, size=(_AT_ONCE, STEPS))] for arm in bank])
        np.cumsum(sums, axis=2, out=sums)
        for name, analysis in ANALYSES.items():
            found[name].append(scores(sums, *analysis))
    return {name: np.concatenate(each) for name, each in found.items()}


def fixed(last):
    return np.array([last]), stats.norm.isf(0.025)


def planned(last):
    looks = np.ceil(last * np.arange(1, LOOKS + 1) / LOOKS).astype(int)
    return looks, planned_constant(0.025, LOOKS) / np.sqrt(looks / last)


def always_valid(prior_steps):
    """The mixture sequential probability ratio test, read at every step but the first few."""

    def rule(last):
        ratio = (looks := np.arange(5, last + 1)) / prior_steps
        return looks, np.sqrt((1 + 1 / ratio) * np.log((1 + ratio) / 0.05**2))

    return rule


def ended(found, looks, needed):
    """Each run's sign of verdict, and the step at which it ends."""
    signs = np.sign(found[:, looks - 1]) * (np.abs(found[:, looks - 1]) > needed)
    at = np.where(signs.any(axis=1), (signs != 0).argmax(axis=1), len(looks) - 1)
    return signs[np.arange(len(at)), at], looks[at]


def average_size(found, rule):
    """The average steps and the most, under the shortest plan that has the power."""
    low, high = LOOKS, STEPS + 1
    while low < high:
        middle = (low + high) // 2
        has_power = np.mean(ended(found, *rule(middle))[0] > 0) >= POWER
        low, high = (low, middle) if has_power else (middle + 1, high)
    return (ended(found, *rule(low))[1].mean(), low) if low <= STEPS else (np.inf, STEPS)


def sizes(found):
    tunings = np.geomspace(1, 100, 13)
    return {
        "t": average_size(found["t"], fixed),
        "cuped": average_size(found["cuped"], fixed),
        "valid": min(average_size(found["valid"], always_valid(each)) for each in tunings),
        "finetti": average_size(found["finetti"], planned),
        "uncapped": average_size(found["uncapped"], planned),
    }


def checked_run(shop, effect, analysis, last, rng):
    """The verdict and its step, by the stand-in and by `compare`, on the same users."""
    who = rng.integers(shop.users, size=(2, last * (size := shop.step(effect))))
    spend, (looks, needed) = shop.outcomes(effect, who, rng), planned(last)
    steps = shop.columns(spend, who).reshape(2, 1, last, size, -1)
    sign, step = ended(
        scores((steps.mT @ steps).cumsum(axis=2), *ANALYSES[analysis]), looks, needed
    )
    users = pl.DataFrame({"customer": who.T.ravel(), "amount": spend.T.ravel(), "day": 0})
    users = users.with_row_index("user").with_columns(arm=pl.col("user") % 2)
    earlier = pl.DataFrame({"customer": shop.user, "day": shop.day, "amount": shop.amount})
    earlier = users.select("user", "customer").join(earlier.filter(shop.day < 0), on="customer")
    time = pl.lit(datetime(1997, 10, 1)) + pl.duration(days="day")
    orders = pl.concat(
        each.select("user", "amount", at=time)
        for each in (earlier, users.filter(pl.col("amount") > 0))
    )
    for look in looks:
        verdict = finetti.compare(
            users.head(units := 2 * look * size).select("user", "arm", at=time),
            events=orders.filter(pl.col("user") < units),
            **{"unit": "user", "time": "at", "metrics": "amount", "lookback": f"{LOOKBACK}d"},
            **{"cap": "p99" if analysis == "finetti" else None, "looks": LOOKS},
            planned_units=2 * last * size,
        ).verdict
        if verdict.decision != "undecided":
            break
    return sign[0] > 0, step[0], verdict.decision == "ship", look


def size_row(shop, effect, found):
    base = found["t"][0]
    cells = [f"{size / base:.2f}" if size < np.inf else "not reached" for size, _ in found.values()]
    return shop.name, effect, f"{round(2 * base * shop.step(effect), -2):,.0f}", *cells[1:]


def check_rows(shop, found, rng):
    null = paths(shop, "None", rng)
    for analysis in ("finetti", "uncapped"):
        plans = [(effect, found[effect][analysis][1]) for effect in EFFECTS[:2]]
        runs = np.array(
            [checked_run(shop, e, analysis, last, rng) for e, last in plans * (CHECKED_RUNS // 2)]
        )
        alarms = np.mean(ended(null[analysis], *planned(plans[1][1]))[0] != 0)
        yield (
            *(shop.name, "p99" if analysis == "finetti" else "none"),
            percent(alarms, most=FALSE_ALARMS),
            f"{(runs[:, 0] == runs[:, 2]).sum()} of {len(runs)}",
            f"{(runs[:, 1] == runs[:, 3]).sum()} of {len(runs)}",
            f"{runs[:, 3].sum() / runs[:, 1].sum():.2f}",
        )


if __name__ == "__main__":
    random = np.random.default_rng(0)
    results = [
        (shop, {effect: sizes(paths(shop, effect, random)) for effect in EFFECTS})
        for shop in [*shops(random)]
    ]
    print_table(
        f"Average units to a verdict on a lift of {LIFT:.0%}, at {POWER:.0%} power, as multiples "
        f"of a fixed t-test's ({RUNS:,} runs)",
        [
            *("Data", "Effect", "t-test, units", "With CUPED", "Always-valid, cap and CUPED"),
            *("finetti", "finetti, no cap"),
        ],
        (size_row(shop, effect, each) for shop, found in results for effect, each in found.items()),
    )
    aimed = [found[e] for shop, found in results if "light" not in shop.name for e in EFFECTS[:2]]
    of_t, of_valid = (
        np.mean([f["finetti"][0] / f[peer][0] for f in aimed]) for peer in ("t", "valid")
    )
    print(
        f"\nOver buyers and baskets, but for light tails, finetti takes {multiple(of_t, 0.5)} of "
        f"the t-test's units and {multiple(of_valid, 0.7)} of the always-valid test's."
    )
    print_table(
        "The stand-in's false alarms, and its agreement with compare on the same runs",
        ["Data", "Cap", "False alarms", "Same verdict", "Same look", "Units, compare / stand-in"],
        (row for shop, found in results for row in check_rows(shop, found, random)),
    )
