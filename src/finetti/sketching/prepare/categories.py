"""The covariates that hold categories, and which of those get a slope of their own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from finetti import limits
from finetti.data.engines.backends import Frame
from finetti.sketching.prepare.coding import Coding, count_labels, rows_of
from finetti.sketching.prepare.job import Job
from finetti.spec.expression import Column, Node


def categorical(job: Job, frame: Frame) -> list[Column]:
    """The covariates that are text, or that are named as ids are."""
    schema = frame.collect_schema() if job.spec.covariates else {}
    columns = {Column(job.recipe.column(each.column)): each for each in job.spec.covariates}
    return [c for c, each in columns.items() if each.is_named or not schema[c.name].is_numeric()]


def commonest_categories(job: Job, frame: Frame, columns: Sequence[Column]) -> dict[Node, Coding]:
    """For each column, a coding of those of its categories that are the commonest of all."""
    codings, sizes = {}, Counter[tuple[str, int]]()
    for column in columns:
        found = count_labels(frame, column.name, limits.COVARIATE_CATEGORIES.most + 1)
        limits.COVARIATE_CATEGORIES.check(found.height, f"The covariate {column.name!r}")
        rows = rows_of(found, "label")
        codings[column.name] = coding = Coding.of(column.name, rows, job.ledger)
        for raw, at in coding.codes.items():
            sizes[column.name, at] += rows[raw]
    _note_guesses(job, codings)
    fitted = sorted(sorted(sizes, key=lambda key: (-sizes[key], key))[: limits.FITTED_CATEGORIES])
    return {
        Column(name): _only(coding, [at for column, at in fitted if column == name])
        for name, coding in codings.items()
    }


def _only(coding: Coding, kept: Sequence[int]) -> Coding:
    codes = {raw: kept.index(at) for raw, at in coding.codes.items() if at in kept}
    return Coding(coding.column, tuple(coding.labels[at] for at in kept), codes)


def _note_guesses(job: Job, codings: dict[str, Coding]) -> None:
    for each in job.spec.covariates:
        coding = codings.get(job.recipe.column(each.column))
        are_numbers = coding and all(text.strip("-.0123456789") == "" for text in coding.labels)
        if coding and are_numbers and not each.stated:
            job.ledger.note(
                "covariate_as_categories",
                f"By its name, {each.column!r} is taken to hold {len(coding.labels):,} categories. "
                f"If its numbers are amounts, give --adjust 'number({each.column})'.",
            )
