"""predict and decide beside compare, and check beside tea-tasting's simulate."""

from functools import partial

import finetti
from benchmarks.speed.harness import Case, run
from benchmarks.speed.tables import compare, revenue

COLUMNS = {"arm": "variant", "control": 0, "metrics": "revenue"}
RUNS = 1000


def answer(command, data, **options):
    return command(data, **COLUMNS, **options).to_dict()


def simulate(data):
    import tea_tasting as tt

    experiment = tt.Experiment(revenue=tt.Mean("revenue"))
    return experiment.simulate(data.drop("variant"), RUNS, rng=0)


def cases():
    for rows in (64_000, 24_500_000):
        data = revenue(rows)
        beside = {"peer": partial(compare, data, 0), "peer_name": "compare", "repeats": 10}
        most = 0.05 if rows < 10**6 else None  # Beyond that, the time goes on reading the rows.
        for units in (1, 10, 100, 1000, 10**4, 10**6, 10**12):
            ours = partial(answer, finetti.predict, data, population=units)
            yield Case(
                f"predict {units:.0e} units from {rows:,} rows", ours, most_seconds=most, **beside
            )
        ours = partial(answer, finetti.decide, data, population=10**6, cost=0.01)
        yield Case(f"decide, {rows:,} rows", ours, target=0.5, **beside)
    ours = partial(answer, finetti.plan, data, lift="2%")
    yield Case(f"plan for a lift, {rows:,} rows", ours, repeats=2)
    for rows in (4000, 64_000):
        data = revenue(rows)
        yield Case(
            f"check, {RUNS:,} runs of three methods, {rows:,} rows",
            partial(answer, finetti.check, data, runs=RUNS),
            partial(simulate, data),
            "tea-tasting simulate (A/A only)",
            target=2,
            repeats=2,
        )


if __name__ == "__main__":
    run(cases())
