"""How far predict's CDF is from Pólya urns of the rows themselves, on simulated rows."""

import numpy as np
import polars as pl

import finetti
from benchmarks.calibration.harness import percent, print_table

DRAWS = 200_000
PRICES = np.array([4.99, 9.99, 14.99, 19.99, 24.99, 29.99, 39.99, 49.99, 59.99, 79.99, 199.99])


def urn_totals(rows, units, rng, draws=DRAWS):
    """Totals of ``units`` new rows, each a copy of one of all those before it."""
    if units > 40:
        values, counts = np.unique(rows, axis=0, return_counts=True)
        return rng.multinomial(units, rng.dirichlet(counts, draws)) @ values
    picks = rng.integers(len(rows) + np.arange(units)[:, None], size=(units, draws))
    for pick in picks:
        copies = np.flatnonzero(pick >= len(rows))
        pick[copies] = picks[pick[copies] - len(rows), copies]
    return rows[picks].sum(axis=0)


def distance(estimate, draws):
    """The greatest gap between two CDFs, on either side of each jump."""
    draws = np.sort(draws)
    points = draws[:: max(len(draws) // 2000, 1)]
    slack = 1e-11 * np.abs(points) + 1e-9
    points = np.r_[points - slack, points + slack]
    return np.abs(estimate.cdf(points) - draws.searchsorted(points, "right") / len(draws)).max()


def error_of(rows, units, rng, draws=DRAWS, **options):
    arms = {"control": rows, "new": rows}
    (found,) = finetti.predict(arms, population=units, prior="none", **options).predictions
    return distance(found.total, rows if units == 1 else urn_totals(rows, units, rng, draws))


def shapes(rng):
    popular = 0.7 ** np.arange(PRICES.size)
    return {
        "Revenue, 91% zeros": np.r_[rng.lognormal(3, 1.3, 50), np.zeros(500)],
        "Two sales in 5,000": np.r_[3.0, 80.0, np.zeros(4998)],
        "One whale": np.r_[rng.lognormal(3, 1, 40), 1e7, np.zeros(60)],
        "Eight whales, of both signs": np.r_[rng.normal(10, 3, 40), 1e3 * (-4.0) ** np.arange(8)],
        "Pareto 0.6": rng.pareto(0.6, 50),
        "Student's t(2)": rng.standard_t(2, 50),
        "Eleven prices": np.r_[rng.choice(PRICES, 600, p=popular / popular.sum()), np.zeros(1500)],
        "Counts": rng.poisson(rng.gamma(2, 2, 3000)).astype(float),
        "Ratings": rng.integers(1, 6, 500).astype(float),
        "Two rows": np.array([1.0, 3.0]),
    }


def crowded_bins(rng):
    close = rng.choice([9.99, 10.25, 10.49, 10.75, 10.99], 500)
    return {
        "5,000 lognormal": rng.lognormal(3, 1, 5000),
        "2,000 capped": np.minimum(rng.lognormal(3, 1, 2000), 15),
        "30 lognormal": rng.lognormal(3, 0.3, 30),
        "Two humps in one bin": np.r_[rng.normal([100, 104], [0.3, 1], (500, 2)).ravel(), 0],
        "Five prices in one bin": np.r_[close, np.zeros(50)],
    }


def ratio_error(units, rng, clustered, draws=DRAWS):
    """The total of ``units`` orders, from as many whole users as hold them on average."""
    user = np.repeat(np.arange(60), 1 + rng.poisson(3, 60))
    value = rng.lognormal(3, 0.7, user.size) * rng.lognormal(0, 0.3, 60)[user]
    orders = pl.DataFrame({"arm": "control", "user": user, "value": value, "orders": 1.0})
    both = pl.concat([orders, orders.with_columns(arm=pl.lit("new"), user=user + 60)])
    how = {"metrics": "value/orders", "unit": "user"}
    how = {"metrics": "value", "cluster": "user"} if clustered else how
    (found,) = finetti.predict(both, arm="arm", population=units, prior="none", **how).predictions
    users = np.c_[np.bincount(user, value), np.bincount(user)]
    sums = urn_totals(users, round(units * 60 / user.size), rng, draws)
    return distance(found.total, units * sums[:, 0] / sums[:, 1])


def adjusted_error(units, rng, draws=DRAWS):
    """Gaussian rows, whose total is Gaussian about the regression estimate."""
    before, arm = rng.normal(size=4000), np.arange(4000) % 2
    value = before + rng.normal(0, 0.5, 4000)
    rows = pl.DataFrame({"arm": arm, "before": before, "value": value})
    (found,) = finetti.predict(rows, adjust="before", population=units, prior="none").predictions
    slope = np.linalg.lstsq(np.c_[before, arm, 1 - arm], value)[0][0]
    adjusted = (value - slope * (before - before.mean()))[arm == 1]
    doubt = adjusted.var() / 2000 + slope**2 * before.var() / 4000
    sd = np.sqrt(units * value[arm == 1].var() + units**2 * doubt)
    return distance(found.total, rng.normal(units * adjusted.mean(), sd, draws))


def borrowed_error(units, rng, draws=DRAWS):
    """Conversions, which are binomial at a rate drawn from the borrowed posterior."""
    arms = {name: (rng.random(4000) < 0.1).astype(float) for name in ("T", "C1", "C2", "C3")}
    borrowed = finetti.borrow(arms, treatment="T", control="C1", pool=["C2", "C3"], seed=0)
    (found,) = finetti.predict(borrowed, population=units).predictions
    rates = borrowed.effects[0].posterior_control.draws(draws, rng=rng)
    return distance(found.total_control, rng.binomial(units, rates.clip(0, 1)))


if __name__ == "__main__":
    random = np.random.default_rng(0)
    sizes = (10, 40, 150, 1000, 5000, 10**5, 10**12)
    errors = {
        name: [error_of(rows, units, random) for units in sizes]
        for name, rows in shapes(random).items()
    }
    errors["Adjusted"] = [adjusted_error(units, random) for units in sizes]
    errors["Borrowed control"] = [borrowed_error(units, random) for units in sizes]
    print_table(
        f"Greatest error in the CDF of a total, against {DRAWS:,} draws that are themselves ±0.2%",
        ["Simulated rows", *(f"{units:,} units" for units in sizes)],
        ([name, *(percent(each, most=0.01) for each in row)] for name, row in errors.items()),
    )
    print_table(
        "The same, for orders that come four to a user",
        ["Metric", *(f"{units:,} units" for units in sizes)],
        (
            [name, *(percent(ratio_error(units, random, name == "Clusters")) for units in sizes)]
            for name in ("Ratio", "Clusters")
        ),
    )
    resampled = {"method": "bayesian-bootstrap", "seed": 0}
    print_table(
        "The same, where the sketch's bins hide the values",
        ["Simulated rows", "1 unit", "3 units", "10 units", "1 unit, resampling"],
        (
            [
                name,
                *(percent(error_of(rows, units, random)) for units in (1, 3, 10)),
                percent(error_of(rows, 1, random, **resampled)),
            ]
            for name, rows in crowded_bins(random).items()
        ),
    )
