"""The JSON of each earlier sketch format, rewritten as that of the next."""

from typing import Any

from finetti.data.urls import public_name

Content = dict[str, Any]


def _from_version_1(content: Content) -> Content:
    """Version 1 grouped by arm and segment, and spelt one of several experiments into the arm."""
    settings = dict(content["settings"])
    if "events" in settings:
        settings["events"] = public_name(settings["events"])
    by, is_merged = settings.get("by"), len(content["experiments"]) > 1

    def group(arm: str, segment: str | None = None) -> Content:
        place = [] if segment is None else [["segment", by, segment]]
        if is_merged:
            experiment, _, arm = arm.partition("/")
            place.append(["experiment", "experiment", experiment])
        return {"arm": arm, "place": place}

    def by_arm(values: Content, key: str) -> list[Content]:
        return [group(arm) | {key: value} for arm, value in values.items()]

    def metric(old: Content) -> Content:
        groups = [group(g["arm"], g["segment"]) | {"cells": g["cells"]} for g in old["groups"]]
        whole = by_arm(old["whole"], "cells")
        # A partition holds every arm, but only those that clusters made differ were stored whole.
        rest = [g for g in old["groups"] if whole and g["arm"] not in old["whole"]]
        for arm in dict.fromkeys(g["arm"] for g in rest):
            parts = [g["cells"] for g in rest if g["arm"] == arm]
            cells = {key: [x for part in parts for x in part[key]] for key in parts[0]}
            whole.append(group(arm) | {"cells": cells})
        uncapped = old["uncapped"] and metric(old["uncapped"])
        # Each covariate was followed by the flag of the units that lack it.
        adjust = [] if old["metric"]["kind"] == "quantile" else settings.get("adjust", [])
        terms = [[name, form] for name in adjust for form in ("", "is missing")]
        return old | {"groups": groups + whole, "uncapped": uncapped, "terms": terms, "floor": None}

    joint = content["joint"]
    is_found = any(note["code"] == "time_found" for note in content["notes"])
    is_timed = is_found or settings.get("time", "none").strip().lower() != "none"
    return content | {
        "settings": settings,
        "timed": ["events"] if is_timed else [],
        "exposed": [],
        "mixed_units": {},
        "id_samples": {},
        "sizes": by_arm(content["units"], "n"),
        "metrics": [metric(each) for each in content["metrics"]],
        "joint": joint and joint | {"groups": by_arm(joint["arms"], "cells")},
    }


MIGRATIONS = (_from_version_1,)
