"""Arms of a few stray units, such as "undefined", and the option that leaves them out."""

import re
import shlex

from finetti.sketching.model import Sketch
from finetti.words import listed

# Nobody plans an arm so much smaller than the largest, and of so few units.
_STRAY_SHARE, _STRAY_UNITS, _SURELY_STRAY = 0.02, 30, 0.001
# Any other may be a word of SQL's.
_PLAIN_NAME = re.compile(r"arm|variant|group|version|bucket|treatment|[a-z]+_\w+", re.IGNORECASE)


def stray_advice(sketch: Sketch) -> str:
    """A sentence with the ``--where`` that drops any stray arms; empty if there are none."""
    units, column = sketch.units, sketch.settings.get("arm")
    most = max(units.values(), default=0)
    few = max(min(_STRAY_SHARE * most, _STRAY_UNITS), _SURELY_STRAY * most)
    strays = [arm for arm, n in units.items() if n <= few]
    if not strays or len(units) - len(strays) < 2 or not column or sketch.shards:
        return ""
    name = column if _PLAIN_NAME.fullmatch(column) else _quoted(column, '"')
    labels = ", ".join(_quoted(arm, "'") for arm in strays)
    condition = f"{name} not in ({labels})" if len(strays) > 1 else f"{name} <> {labels}"
    if earlier := sketch.settings.get("where"):
        condition = f"({earlier}) and {condition}"
    typed = shlex.quote(condition) if re.search(r'["$`\\!]', condition) else f'"{condition}"'
    return f"If the rows of {listed(strays)} are strays, leave them out with --where {typed}."


def _quoted(text: str, mark: str) -> str:
    return f"{mark}{text.replace(mark, 2 * mark)}{mark}"
