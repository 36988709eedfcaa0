"""Weighted points that stand for a Dirichlet posterior, and their reduction to a few."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from finetti.stats.arrays import Floats

NODES = 8
# Reducing fewer atoms than this costs more than it saves.
_FEW = NODES + 4
# A lighter atom's weight is nearly always nil and rarely huge, which moments describe badly.
_FAINT = 0.1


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

    def reduced(self) -> Atoms:
        """A few atoms whose mean has the same first 15 moments. A ratio's are left as they are.

        >>> rule = Atoms(np.arange(100.0), np.ones(100)).reduced()
        >>> rule.values.size, round(float(rule.masses @ rule.values**2))
        (8, 328350)
        """
        if self.denominators is not None or self.values.size <= _FEW:
            return self
        values, masses = reduce_rows(self.values[None], self.components[None])
        return Atoms(values[0], masses[0] if self.masses.ndim == 2 else masses[0, 0])


def reduce_rows(values: Floats, masses: Floats) -> tuple[Floats, Floats]:
    """Reduce (R, A) ``values`` with (R or 1, components, A) ``masses``, row by row.

    The mass that all components share goes into a Gauss rule. The rest, and faint atoms, stay.
    """
    rows, size = values.shape
    if size <= _FEW:
        return values, np.broadcast_to(masses, (rows, *masses.shape[1:]))
    shared = masses.min(axis=1)
    shared[shared < _FAINT] = 0
    nodes, weights = gauss_rule(values, shared)
    excess = masses - shared[:, None]
    apart = excess.any(axis=(0, 1))
    reduced = np.empty((rows, masses.shape[1], NODES + int(apart.sum())))
    reduced[..., :NODES], reduced[..., NODES:] = weights[:, None], excess[..., apart]
    return np.concatenate([nodes, values[:, apart]], axis=1), reduced


def gauss_rule(values: Floats, masses: Floats) -> tuple[Floats, Floats]:
    """The nodes and weights of each row's Gauss rule, by Lanczos with reorthogonalisation.

    A row with too few distinct values gets its spare nodes with no weight.
    """
    total = masses.sum(axis=1, keepdims=True)
    shares = masses / np.maximum(total, 1e-300)
    low, high = values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)
    centre = (shares * values).sum(axis=1, keepdims=True)
    # A far atom with no mass must not shrink the others to rounding error.
    gaps = (values - centre) * (shares > 0)
    span = np.maximum(np.abs(gaps).max(axis=1, keepdims=True), 1e-300)
    scaled = (gaps / span)[:, None]
    basis = np.empty((len(values), NODES, values.shape[1]))
    basis[:, 0] = np.sqrt(shares)
    # Only the lower triangle is filled in, which is all that eigh reads.
    jacobi = np.zeros((len(values), NODES, NODES))
    for step in range(1, NODES + 1):
        last, near = slice(step - 1, step), slice(max(step - 2, 0), step)
        vector, recent, known = scaled * basis[:, last], basis[:, near], basis[:, :step]
        jacobi[:, last, near] = along = vector @ recent.mT
        if step < NODES:
            vector -= along @ recent
            vector -= (vector @ known.mT) @ known
            norm = np.sqrt(vector @ vector.mT)
            np.multiply(vector, (norm > 1e-14) / (norm + 1e-300), out=basis[:, step : step + 1])
    nodes, vectors = np.linalg.eigh(jacobi)
    return np.minimum(np.maximum(centre + span * nodes, low), high), total * vectors[:, 0] ** 2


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
