"""A ratio of two totals: revenue per order, or any mean over clusters."""

from finetti.inference.kinds.mean import Mean
from finetti.notes import Note


class Ratio(Mean):
    """A mean whose atoms have denominators, so it shares the mean's posterior and simulation."""

    shapeless = Note(
        "ratio_of_totals",
        "A ratio of totals, such as a mean over clusters, has no values of its own to give a "
        "spread or a tail. For those, describe each column alone and without --cluster.",
    )

    @property
    def population_notes(self) -> tuple[Note, ...]:
        below, above = self.sketched.metric.denominator, self.sketched.metric.column
        message = f"The population counts {below}, and the total is of {above}."
        return (Note("population_of_ratio", message),) if below else ()
