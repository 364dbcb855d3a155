"""The orthogonal matrix Q of a rotation: seeded signs, a Kronecker product, and one reflection.

It spreads every channel evenly over all, and it keeps the vector of ones, so that it commutes with
taking off a mean. Plans and files hold only its seed, so a seed's matrix must never change.
"""

import hashlib
import math

import numpy as np

from onnxq.passes.core.graph import Array

_VALUES_AT_ONCE = 2**15


class Orthogonal:
    def __init__(self, width: int, seed: int) -> None:
        self.width = width
        # NumPy's generators may change between its versions.
        noise = hashlib.shake_128(f"{width} {seed}".encode()).digest(width)
        self._signs = 1.0 - 2 * (np.frombuffer(noise, np.uint8) & 1)
        inner = math.gcd(width, 2 ** (width.bit_length() // 2))
        self._outer, self._inner = _flat(width // inner), _flat(inner)
        normal = self._mix(self._signs[None]) - 1
        self._normal = normal * math.sqrt(2) / max(float(np.linalg.norm(normal)), 1e-6)

    def apply(self, array: Array, axis: int = -1, gains: Array | float = 1.0) -> Array:
        """Return (x * gains) Q in float32, for each vector x along `axis`."""
        moved = np.moveaxis(array, axis, -1)
        rows, factors = moved.reshape(-1, self.width), self._signs * gains
        result, step = np.empty_like(rows, np.float32), max(_VALUES_AT_ONCE // self.width, 16)
        for start in range(0, len(rows), step):
            # In float64, so that the order in which a machine sums does not show in the result.
            part = np.multiply(rows[start : start + step], factors, order="C")
            result[start : start + step] = self._reflect(self._mix(part))
        return np.moveaxis(result.reshape(moved.shape), -1, axis)

    def undo(self, array: Array, axis: int = -1) -> Array:
        moved = np.moveaxis(array, axis, -1)
        rows = self._mix(self._reflect(moved.reshape(-1, self.width).astype(np.float64)))
        return np.moveaxis((rows * self._signs).astype(np.float32).reshape(moved.shape), -1, axis)

    def _mix(self, rows: Array) -> Array:
        outer, inner = self._outer, self._inner
        blocks = (rows.reshape(-1, len(inner)) @ inner).reshape(-1, len(outer), len(inner))
        return np.asarray(outer @ blocks).reshape(rows.shape)

    def _reflect(self, rows: Array) -> Array:
        rows -= (rows @ self._normal.T) * self._normal
        return rows


def _flat(size: int) -> Array:
    """Return Hadamard's matrix for each factor 2, and Hartley's for the rest: its own inverse."""
    if size % 2 == 0:
        return np.kron([[1, 1], [1, -1]], _flat(size // 2)) / math.sqrt(2)
    angles = 2 * np.pi / size * (np.outer(np.arange(size), np.arange(size)) % size)
    return np.asarray((np.cos(angles) + np.sin(angles)) / math.sqrt(size))
