"""The rows and options behind the sketch files that earlier releases wrote."""

import polars as pl


def rows(shift):
    """Four schools in each arm, whose pupils are of both sexes."""
    pupil = pl.int_range(48, eager=True)
    return pl.DataFrame(
        {
            "arm": pl.Series(["old", "new"]).gather(pupil % 2),
            "school": pupil % 8 + 8 * shift,
            "sex": pl.Series(["f", "m"]).gather(pupil // 8 % 2),
            "score": (pupil * 7 + shift) % 11,
            "before": (pupil * 5 + shift) % 9,
        }
    )


OPTIONS = {
    "arm": "arm",
    "cluster": "school",
    "by": "sex",
    "metrics": ["score", "any(score)"],
    "cap": 8,
}
