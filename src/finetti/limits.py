"""Stated limits, set above real use. Input past one is refused before the work starts."""

from dataclasses import dataclass

from finetti.errors import LimitError


@dataclass(frozen=True)
class Limit:
    """The most of something that finetti accepts."""

    most: int
    what: str
    remedy: str

    def check(self, found: float, subject: str) -> None:
        """Refuse ``subject``, such as "Column 'user_id'", if ``found`` is past the limit."""
        if found > self.most:
            raise LimitError(
                f"{subject} has more than {self.most:,} {self.what}, which is the limit. "
                f"{self.remedy}"
            )


ARMS = Limit(200, "arms", "Is it an id? Name the column that holds each unit's variant.")
SEGMENTS = Limit(2_000, "segments", "Is it an id? Group its values into fewer segments.")
# The labels that a column may have in each role.
LABELS = {
    "segment": SEGMENTS,
    "stratum": Limit(
        500_000, "strata", "Is it an id? Name the blocks within which arms were drawn."
    ),
    "day": Limit(5_000, "days", "Check the times, or keep a shorter period."),
    "experiment": Limit(100_000, "experiments", "Is it an id? Name the column of experiments."),
}
GROUPS = Limit(1_000_000, "groups (arms × labels)", "Group by fewer columns at a time.")
DAYS = Limit(400, "days", "End it with --until, or start it later with --where.")
CATEGORIES = Limit(200, "categories", "Group its rare values together.")
COVARIATE_CATEGORIES = Limit(
    50_000, "categories", "Is it an id? If it holds amounts, give it as number(COLUMN)."
)
# So many categories, over all covariates, get a slope each. The time to scan grows as its square.
FITTED_CATEGORIES = 24
TERMS = Limit(200, "columns to regress on", "Give --adjust fewer covariates.")
RESULT_CELLS = Limit(
    50_000, "results (metrics × arms × segments)", "Ask for fewer metrics or segments at a time."
)
EXPRESSION = Limit(100_000, "characters", "Make a column of it first.")
NESTING = Limit(50, "levels", "Make a column of a part of it first.")
PORTFOLIO_EFFECTS = Limit(
    500_000, "results (metrics × arms)", "Ask for fewer metrics or experiments at a time."
)
DRAWS = Limit(10_000_000, "draws", "Ask for fewer.")
RUNS = Limit(1_000_000, "simulation runs", "Ask for fewer.")
DISTINCT_VALUES = Limit(
    50_000_000, "distinct values to fetch", "Use --method exact, which moves no rows."
)
RESAMPLING_STEPS = Limit(
    2 * 10**12, "steps (draws × values)", "Ask for fewer --draws, or use --method exact."
)
NUMBERS_HELD = Limit(200_000_000, "numbers to hold at once", "Ask for fewer draws or sticks.")

# Fourth powers of values between these magnitudes stay within a 64-bit float.
LARGEST_VALUE = 1e60
SMALLEST_SPREAD = 1e-60
# Past this size, an integer may lose digits as a float.
EXACT_INTEGERS = 2**52
