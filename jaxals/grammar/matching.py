"""Whether a value is an expected output: the one verdict of every evaluator.

Each float has a key, an unsigned word whose order is that of the floats, with NaN last. An output
with floats matches if all its keys lie within bounds that the task holds. That takes only integer
operations, which give the same result on the host and on every device.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxals.bits import count_leading, lookup
from jaxals.errors import InputError
from jaxals.grammar.declarations import OVERFLOW, UNSPECIFIED
from jaxals.grammar.values import ValueType
from jaxals.grammar.words import WordFormat

DEFAULT_RTOL = {"float16": 5e-3, "float32": 1e-5, "float64": 1e-12}


@dataclass(frozen=True)
class OutputMatcher:
    """Its methods take NumPy or JAX arrays of values [..., word], without flags."""

    word_format: WordFormat
    float_dtypes: tuple[str, ...]  # of each word of an output, or ""; empty without floats

    @classmethod
    def create(cls, word_format: WordFormat, output_type: ValueType) -> "OutputMatcher":
        dtypes = tuple(
            leaf.dtype.name if leaf.dtype.kind == "f" else ""
            for leaf in output_type.leaves * output_type.has_floats
            for _ in range(leaf.size)
        )
        return cls(word_format, dtypes)

    def create_bounds(
        self, output_type: ValueType, outputs: NDArray[Any], rtol: float | None, atol: float | None
    ) -> NDArray[Any] | None:
        """[example, 2, word]: the least and greatest matching keys. None without floats."""
        for name, tolerance in ("rtol", rtol), ("atol", atol):
            is_number = isinstance(tolerance, int | float | np.integer | np.floating)
            if tolerance is not None and not (is_number and 0 <= tolerance < np.inf):
                raise InputError(f"{name} must be a finite number >= 0, not {tolerance!r}")
        if not self.float_dtypes:
            if rtol or atol:
                raise InputError("rtol and atol apply to float outputs, which this grammar lacks")
            return None
        values, ends = self.word_format.decode_examples(output_type, outputs), []
        for sign in -1, 1:
            end = jax.tree.map(lambda x, sign=sign: _shift_floats(x, sign, rtol, atol), values)
            words = self.word_format.encode_examples(output_type, end, "outputs")
            ends.append(self.compute_keys(words))
        return np.stack(ends, axis=1)

    def compute_keys(self, words: Any) -> Any:
        xp, dtype = jnp if isinstance(words, jax.Array) else np, self.word_format.dtype
        # For each word, with 0 for one that holds no float
        signs, infinities = np.zeros((2, *[1] * (words.ndim - 1), words.shape[-1]), dtype)
        for index, name in enumerate(self.float_dtypes):
            if name:
                floats = np.array([-0.0, np.inf], name)
                signs[..., index], infinities[..., index] = floats.view(f"u{floats.itemsize}")
        magnitudes = words & signs - dtype.type(1)
        keys = xp.where(words & signs == 0, signs + magnitudes, signs - magnitudes)
        return xp.where((signs != 0) & (magnitudes > infinities), ~dtype.type(0), keys)

    def match_values(self, words: Any, outputs: Any, bounds: Any) -> Any:
        """`bounds` are [..., 2, word]. Without them, the words must equal `outputs`."""
        if bounds is None:
            return (words == outputs).all(axis=-1)
        keys = self.compute_keys(words)
        return ((bounds[..., 0, :] <= keys) & (keys <= bounds[..., 1, :])).all(axis=-1)

    def match_rows(self, rows: Any, outputs: Any, bounds: Any, accepts_undecided: Any) -> Any:
        """`match_values` for the rows of bottom-up search, which hold their flags."""
        columns = ..., slice(self.word_format.value_width)
        matches = self.match_values(
            rows[columns], outputs[columns], None if bounds is None else bounds[columns]
        )
        if self.word_format.flag_storage == "none":
            return matches
        return apply_flags(matches, self.word_format.read_flags(rows), accepts_undecided)


def apply_flags(matches: Any, flags: Any, accepts_undecided: Any) -> Any:
    """Whether a value is right; or with `accepts_undecided`, whether it may be."""
    may_match = matches & (flags == UNSPECIFIED) | (flags >= OVERFLOW)
    return matches & (flags == 0) | may_match & accepts_undecided


def _shift_floats(values: NDArray[Any], sign: int, rtol: float | None, atol: float | None) -> Any:
    """The lower or upper end of the tolerance around each value [example, ...]."""
    if values.dtype.kind != "f":
        return values
    limits, is_finite = np.finfo(values.dtype), np.isfinite(values)
    magnitudes = np.where(is_finite, abs(values), 0).astype(np.float64)
    rtol = DEFAULT_RTOL[values.dtype.name] if rtol is None else rtol
    margins: Any = atol
    if atol is None:
        # After a cancellation, the error is relative to the operands and not to the result.
        ordered, zero_counts = np.sort(magnitudes, axis=0), (magnitudes == 0).sum(axis=0)
        medians = np.take_along_axis(ordered, (zero_counts[None] + len(values) - 1) // 2, axis=0)
        # XLA flushes subnormal numbers to 0.
        margins = np.maximum(rtol * medians, float(limits.smallest_normal) * (rtol > 0))
    with np.errstate(over="ignore", invalid="ignore"):
        ends = np.clip(values + sign * (margins + rtol * magnitudes), limits.min, limits.max)
    return np.where(is_finite, ends, values).astype(values.dtype)


def merge_bounds(bounds: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Join the bounds [task, 2, key] that overlap.

    Returns:
        Disjoint bounds [key, 2, task] in order, with the last repeated; and [task, key], the low
        end of those that hold each task's own.
    """
    task_count, _, key_count = bounds.shape
    merged = np.empty((key_count, 2, task_count), bounds.dtype)
    rounded = np.empty((task_count, key_count), bounds.dtype)
    for index in range(key_count):
        lows, highs = bounds[np.argsort(bounds[:, 0, index]), :, index].T
        highs = np.maximum.accumulate(highs)
        is_gap = lows[1:] > highs[:-1]
        lows, highs = lows[np.r_[True, is_gap]], highs[np.r_[is_gap, True]]
        merged[index] = np.pad([lows, highs], [(0, 0), (0, task_count - len(lows))], "edge")
        rounded[:, index] = lows[np.searchsorted(highs, bounds[:, 0, index])]
    return merged, rounded


def round_keys(keys: Array, merged: Array) -> tuple[Array, Array]:
    """The low end of the merged bounds around each key, and whether all have such bounds."""

    def round_key(key: Array, intervals: Array) -> tuple[Array, Array]:
        lows, highs = intervals
        index = count_leading(lambda n: lookup(highs, n) < key, len(highs), len(highs))
        low = lookup(lows, index)
        return low, (low <= key) & (key <= lookup(highs, index))

    lows, is_within = jax.vmap(round_key)(keys, merged)
    return lows, is_within.all()
