"""Small positive-definite systems, one in each vector lane, by the factorisation A = LDLᵀ.

A matrix is its lower triangle, row after row, from `cells[corner]` on. Factorised, it is L, with 1/D on the diagonal.
"""

from typing import Any

from numpy import ndarray

from daskgmm.kernels.jit import stage
from daskgmm.kernels.simd import load_narrow, log, splat_narrow, store


@stage
def triangle(size: int) -> int:
    """The cells in so many rows."""
    return size * (size + 1) >> 1


@stage
def factorise(cells: ndarray, corner: int, size: int) -> Any:
    """In place. Returns log det A."""
    total, row = splat_narrow(cells, 0), corner
    for i in range(size):
        above = corner
        for j in range(i):
            value = load_narrow(cells, row + j, 0)
            for p in range(j):
                value -= load_narrow(cells, row + p, 0) * load_narrow(cells, above + p, 0)
            store(value, cells, row + j, 0)
            above += j + 1
        pivot, above = load_narrow(cells, row + i, 0), corner
        for j in range(i):
            value = load_narrow(cells, row + j, 0)
            scaled = value * load_narrow(cells, above + j, 0)
            store(scaled, cells, row + j, 0)
            pivot -= value * scaled
            above += j + 1
        store(1 / pivot, cells, row + i, 0)
        total += log(pivot)
        row += i + 1
    return total


@stage
def solve(cells: ndarray, corner: int, size: int, vector: ndarray) -> Any:
    """Turn b into A⁻¹b. Returns b·A⁻¹b."""
    total, row = splat_narrow(cells, 0), corner
    for i in range(size):
        value = load_narrow(vector, i, 0)
        for j in range(i):
            value -= load_narrow(cells, row + j, 0) * load_narrow(vector, j, 0)
        store(value, vector, i, 0)
        row += i + 1
    for i in range(size - 1, -1, -1):
        value = load_narrow(vector, i, 0) * load_narrow(cells, corner + triangle(i) + i, 0)
        total += value * load_narrow(vector, i, 0)
        for j in range(i + 1, size):
            value -= load_narrow(cells, corner + triangle(j) + i, 0) * load_narrow(vector, j, 0)
        store(value, vector, i, 0)
    return total


@stage
def invert(cells: ndarray, corner: int, size: int, inverse: ndarray) -> None:
    """Write all of A⁻¹, by Takahashi's recurrence A⁻¹ = D⁻¹L⁻¹ + (I - Lᵀ)A⁻¹."""
    for i in range(size - 1, -1, -1):
        diagonal = load_narrow(cells, corner + triangle(i) + i, 0)
        for j in range(i + 1, size):
            value = splat_narrow(cells, 0)
            for p in range(i + 1, size):
                value -= load_narrow(cells, corner + triangle(p) + i, 0) * load_narrow(inverse, j, p, 0)
            store(value, inverse, i, j, 0)
            store(value, inverse, j, i, 0)
            diagonal -= load_narrow(cells, corner + triangle(j) + i, 0) * value
        store(diagonal, inverse, i, i, 0)
