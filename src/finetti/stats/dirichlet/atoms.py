"""Weighted points that stand for a Dirichlet posterior, and their reduction to a few."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from finetti.stats.arrays import Floats, dots, in_batches, quotient, run_starts

NODES = 8
# Reducing fewer atoms than this costs more than it saves.
_FEW = NODES + 4
# A lighter atom's weight is nearly always nil and rarely huge, which moments describe badly.
_FAINT = 0.1
# A unit with more of a ratio's denominator than this share is not reduced.
_SMALL_SHARE = 1e-3
# A rule has nodes enough once it misses a moment by this little, in SDs of the sum of all units.
_NEGLIGIBLE = 1e-9
_CHEAP_PADDING = 256
_ATOMS_IN_CACHE = 2**15


@dataclass(frozen=True, eq=False)
class Atoms:
    """Points with Dirichlet masses: the law of ``sum(g * values) / sum(g * denominators)``.

    The weights ``g`` are independent Gamma(``masses``) variables, and the denominators are 1
    unless given. ``masses`` may have a row for each component of an equal mixture.
    """

    values: Floats
    masses: Floats
    denominators: Floats | None = None

    @property
    def components(self) -> Floats:
        """The masses, with one row for each component."""
        return self.masses if self.masses.ndim == 2 else self.masses[None]

    @property
    def sizes(self) -> Floats | float:
        """The denominators, or the 1 that stands for them."""
        return 1.0 if self.denominators is None else self.denominators

    def shifted(self, by: float) -> Atoms:
        """The atoms whose mean, or ratio, is so much higher."""
        return Atoms(self.values + by * self.sizes, self.masses, self.denominators)

    def __add__(self, other: Atoms) -> Atoms:
        """Conjugate updating: the atoms of both, with their masses."""
        rows = max(len(self.components), len(other.components))
        masses = np.empty((rows, self.values.size + other.values.size))
        masses[:, : self.values.size], masses[:, self.values.size :] = self.masses, other.masses
        denominators = None
        if self.denominators is not None and other.denominators is not None:
            denominators = np.concatenate([self.denominators, other.denominators])
        values = np.concatenate([self.values, other.values])
        return Atoms(values, masses if rows > 1 else masses[0], denominators)

    def joined(self) -> Atoms:
        """The same atoms in rising order, with equal points as one."""
        points = self.values if self.denominators is None else self.values + 1j * self.denominators
        order = points.argsort(kind="stable")
        starts = run_starts(points[order])
        points, masses = points[order[starts]], np.add.reduceat(self.masses[..., order], starts, -1)
        return Atoms(points.real, masses, None if self.denominators is None else points.imag)

    def reduced(self) -> Atoms:
        """A few atoms whose mean has the same first 15 moments. A ratio's are left as they are.

        >>> rule = Atoms(np.arange(100.0), np.ones(100)).reduced()
        >>> rule.values.size, round(float(rule.masses @ rule.values**2))
        (8, 328350)
        """
        if self.denominators is not None:
            return self
        values, masses = reduce_rows(self.values[None], self.components[None])
        return Atoms(values[0], masses[0] if self.masses.ndim == 2 else masses[0, 0])

    @property
    def likeness(self) -> tuple[tuple[bool, int, int], int]:
        """What atoms must share to be `stacked` with little waste, and the room that they take."""
        size = self.values.size
        band = 0 if size <= _FEW else (max(size, _CHEAP_PADDING) ** 2).bit_length()
        return (self.denominators is None, len(self.components), band), max(size, 4 * _FEW)


def stacked(batch: Sequence[Atoms]) -> tuple[Floats, Floats, Floats]:
    """(R, A) values and sizes, and (R, components, A) masses, padded in front with no mass."""
    width = max(atoms.values.size for atoms in batch)
    values, sizes = np.zeros((2, len(batch), width))
    masses = np.zeros((len(batch), len(batch[0].components), width))
    for row, atoms in enumerate(batch):
        start = width - atoms.values.size
        values[row, :start], values[row, start:] = atoms.values[0], atoms.values
        sizes[row, start:], masses[row, :, start:] = atoms.sizes, atoms.masses
    return values, sizes, masses


def reduce_all(posteriors: Sequence[Atoms]) -> list[Atoms]:
    """Fewer atoms for each posterior, whose mean or ratio has nearly the same law.

    A ratio's may have negative denominators, so they stand for no units.
    """
    return in_batches(_reduce_alike, posteriors, lambda atoms: atoms.likeness, _ATOMS_IN_CACHE)


def _reduce_alike(batch: list[Atoms]) -> list[Atoms]:
    if batch[0].values.size <= _FEW:
        return batch
    values, sizes, masses = stacked(batch)
    if batch[0].denominators is None:
        return list(map(Atoms, *reduce_rows(values, masses, _NEGLIGIBLE)))
    shared = _shared(masses)
    total = dots(shared, sizes)
    shared *= sizes <= _SMALL_SHARE * total[:, None]
    # Shares are only small for sure if they would still be, were the other units to weigh nothing.
    rows = np.flatnonzero(dots(shared, sizes) > total / 2)
    found = list(batch)
    if rows.size:
        reduced = map(Atoms, *_ratio_rule(values[rows], sizes[rows], shared[rows]))
        for row, rule in zip(rows.tolist(), reduced, strict=True):
            excess = masses[row] - shared[row]
            apart = np.flatnonzero(excess.any(axis=0))
            found[row] = rule + Atoms(values[row, apart], excess[:, apart], sizes[row, apart])
    return found


def _shared(masses: Floats) -> Floats:
    """The (R, A) mass that all components have, except where it is faint."""
    shared: Floats = masses.min(axis=1)
    shared[shared < _FAINT] = 0
    return shared


def _ratio_rule(values: Floats, sizes: Floats, masses: Floats) -> tuple[Floats, Floats, Floats]:
    """The values, masses and denominators of at most nine atoms for each row.

    They are a Gauss rule of the residuals, and keep the denominators' regression on those and their
    variance. What they lose is of third order in a unit's share.
    """
    total = dots(masses, sizes)[:, None]
    ratio, mean = dots(masses, values)[:, None] / total, total / masses.sum(1, keepdims=True)
    gaps = sizes - mean
    nodes, weights, fitted = _gauss_rule(values - ratio * sizes, masses, _NEGLIGIBLE, gaps)
    # What the nodes leave of the variance comes from splitting the heaviest in two.
    heaviest = np.arange(len(nodes)), weights.argmax(axis=1)
    squares = dots(masses, gaps * gaps)
    left = squares - dots(weights, fitted * fitted)
    step = np.sqrt(np.where(left > 1e-9 * squares, left, 0) / weights[heaviest])
    weights[heaviest] /= 2
    nodes, weights, fitted = (np.column_stack([x, x[heaviest]]) for x in (nodes, weights, fitted))
    fitted[heaviest] -= step
    fitted[:, -1] += step
    return nodes + ratio * (mean + fitted), weights, mean + fitted


def reduce_rows(values: Floats, masses: Floats, allowed: float = 0.0) -> tuple[Floats, Floats]:
    """Reduce (R, A) ``values`` with (R or 1, components, A) ``masses``, row by row.

    The mass that all components share goes into a Gauss rule. The rest, and faint atoms, stay.
    The rule has fewer nodes where its error in the sum of all units is then ``allowed``.
    """
    rows, size = values.shape
    if size <= _FEW:
        return values, masses if len(masses) == rows else masses.repeat(rows, axis=0)
    shared = _shared(masses)
    nodes, weights, _ = _gauss_rule(values, shared, allowed)
    excess = masses - shared[:, None]
    apart = excess.any(axis=(0, 1))
    count = nodes.shape[1]
    reduced = np.empty((rows, masses.shape[1], count + np.count_nonzero(apart)))
    reduced[..., :count], reduced[..., count:] = weights[:, None], excess[..., apart]
    return np.concatenate([nodes, values[:, apart]], axis=1), reduced


def _gauss_rule(
    values: Floats, masses: Floats, allowed: float, other: Floats | None = None
) -> tuple[Floats, Floats, Floats]:
    """The nodes and weights of each row's Gauss rule.

    A row with too few distinct values gets its spare nodes with no weight. Last comes the
    polynomial regression of any ``other`` quantity on the values, at the nodes.
    """
    total = masses.sum(axis=1, keepdims=True)
    shares = masses / np.maximum(total, 1e-300)
    low, high = values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)
    centre = (shares * values).sum(axis=1, keepdims=True)
    # A far atom with no mass must not shrink the others to rounding error.
    gaps = (values - centre) * (shares > 0)
    span = np.maximum(np.abs(gaps).max(axis=1, keepdims=True), 1e-300)
    jacobi, basis = _lanczos(gaps / span, np.sqrt(shares), total, allowed)
    nodes, vectors = np.linalg.eigh(jacobi)
    fitted = roots = vectors[:, 0] * (abs(vectors[:, 0]) > 1e-12)
    if other is not None:
        fitted = quotient(((other * basis[:, 0])[:, None] @ basis.mT @ vectors)[:, 0], roots)
    return np.minimum(np.maximum(centre + span * nodes, low), high), total * roots**2, fitted


def _lanczos(values: Floats, start: Floats, total: Floats, allowed: float) -> tuple[Floats, Floats]:
    """The lower triangle of each row's Jacobi matrix, and its (R, nodes, A) orthonormal basis.

    The ``values`` have a mean of 0, and reach 1 at most.
    """
    # A first vector of zeros makes the first step like the rest: NumPy is slow on single columns.
    basis = np.empty((len(values), NODES + 1, values.shape[1]))
    basis[:, 0], basis[:, 1], values = 0, start, values[:, None]
    jacobi = np.zeros((len(values), NODES + 1, NODES + 1))
    for step in range(1, NODES + 1):
        last, near = slice(step, step + 1), slice(step - 1, step + 1)
        vector, recent = values * basis[:, last], basis[:, near]
        jacobi[:, last, near] = along = vector @ recent.mT
        if step < NODES:
            vector -= along @ recent
            known = basis[:, min(step - 1, 1) : step + 1]
            vector -= (vector @ known.mT) @ known
            norm = np.sqrt(dots(vector, vector))
            if step == 1:
                variance, missed = total * norm**2, total
                # Moments say too little where one unit is a large part of the sum's spread.
                may_stop = bool(allowed and variance.min() > 10)
            # A rule of k nodes misses the moment 2 k by the product of the squared norms.
            if may_stop and (missed := missed * norm**2 / variance).max() < allowed:
                break
            norm[norm <= 1e-14] = np.inf
            np.multiply(vector[:, 0], 1 / norm, out=basis[:, step + 1])
    return jacobi[:, 1 : step + 1, 1 : step + 1], basis[:, 1 : step + 1]


def two_point_rule(count: Floats, variance: Floats, m3: Floats) -> tuple[Floats, Floats]:
    """Offsets from the mean and masses, each (2, B), that match each bin's first three moments."""
    spread = np.sqrt(variance)
    skewness = np.divide(m3, count * variance * spread, np.zeros_like(m3), where=variance > 1e-200)
    # No set of `count` numbers is more skewed than this, so anything beyond it is rounding.
    bound = np.sqrt(count)
    half = np.minimum(np.maximum(skewness, -bound), bound) / 2
    root = np.sqrt(1 + half * half)
    sides = np.array([[-1.0], [1.0]])
    return spread * (half + sides * root), count * (1 - sides * half / root) / 2
