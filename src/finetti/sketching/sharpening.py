"""The options under which a plan sketches its first metric again, to see what they would save."""

from __future__ import annotations

from dataclasses import replace

from finetti.sketching.model import Sketch
from finetti.sketching.recipe import Keeping, Recipe
from finetti.spec.events import TRIED_LOOKBACK

TRIED_CAP = "p99"


def sharpened(recipe: Recipe, sketch: Sketch) -> Recipe | None:
    """The first metric's recipe with a cap and with history; None if it can gain neither."""
    asked, spec = recipe.metrics[0], recipe.spec
    if asked.formula.kind == "quantile":
        return None
    # Totals of clusters do not show how much of a lift a cap would leave.
    takes_cap = asked.formula.kind in ("mean", "ratio") and not spec.cluster
    if takes_cap and not asked.cap and not sketch.metrics[0].is_rate:
        asked = replace(asked, cap=TRIED_CAP)
    has_history = any(note.code == "history_unused" for note in sketch.notes)
    if has_history and not asked.formula.tables.isdisjoint(sketch.timed):
        spec = spec.replace(lookback=TRIED_LOOKBACK)
    if asked is recipe.metrics[0] and spec is recipe.spec:
        return None
    return replace(recipe, spec=spec, keeping=Keeping(), metrics=(asked,))
