"""The linear algebra that NumPy lacks. SciPy has it, but takes half a second to import."""

from collections.abc import Callable

import numpy as np

_BLOCK = 24


def inverse_of_lower(matrices: np.ndarray) -> np.ndarray:
    """Inverts `[N, K, K]` lower triangular matrices, a block at a time."""
    if (half := matrices.shape[-1] // 2) < _BLOCK // 2:
        return np.linalg.inv(matrices)
    inverse = np.zeros_like(matrices)
    first = inverse[:, :half, :half] = inverse_of_lower(matrices[:, :half, :half])
    last = inverse[:, half:, half:] = inverse_of_lower(matrices[:, half:, half:])
    inverse[:, half:, :half] = -last @ matrices[:, half:, :half] @ first
    return inverse


def solve_by_root(root: np.ndarray, target: np.ndarray) -> np.ndarray:
    """x with `root @ root.T @ x = target`, for a lower triangular root."""
    blocks = [slice(start, start + 64) for start in range(0, len(root), 64)]
    x = target.astype(np.float64)
    for own in blocks:
        x[own] = np.linalg.solve(root[own, own], x[own] - root[own, : own.start] @ x[: own.start])
    for own in reversed(blocks):
        x[own] = np.linalg.solve(root[own, own].T, x[own] - x[own.stop :] @ root[own.stop :, own])
    return x


def conjugate_gradients(
    apply: Callable[[np.ndarray], np.ndarray],
    target: np.ndarray,
    steps: int,
    tolerance: float = 0.0,
) -> np.ndarray:
    """Moves x from 0 towards `apply(x) = target`, for a positive definite map."""
    solution, way, residual = np.zeros_like(target), target, target
    enough, norm = max(tolerance**2, 1e-10 * (target @ target)), residual @ residual
    for _ in range(steps):
        if norm <= enough:
            break
        moved = apply(way)
        length = norm / (way @ moved)
        solution, residual = solution + length * way, residual - length * moved
        before, norm = norm, residual @ residual
        way = residual + norm / before * way
    return solution
