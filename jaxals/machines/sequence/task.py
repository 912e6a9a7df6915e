"""A sequence as the arrays that the device matches, with its exact terms for the host."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxals.machines.sequence.bytecode import VALUE_BITS

MAX_DEVICE_TERMS = 128
MIN_MATCHED_TERMS = 8
"""After this many right terms, a run that overflows is left to the host."""

HUGE = np.iinfo(np.int64).min
"""Stands for a term that would overflow. No run emits it."""

_HEADROOM_BITS = 48  # The computation of a larger term may overflow although the term fits.
_MIN_TEXT_BYTES = 2**12


class SequenceTask(NamedTuple):
    """The task of `SequenceMachine`. Most sequences give the same shapes, and so share its code."""

    words: Any  # uint32 [MAX_DEVICE_TERMS, low and high]
    term_count: Any  # the terms that the device matches
    min_count: Any
    text: Any  # uint8: all terms in decimal with commas between them, padded with spaces

    @classmethod
    def of(cls, terms: Sequence[int]) -> "SequenceTask":
        values = np.array([narrow_term(term) for term in terms[:MAX_DEVICE_TERMS]], np.int64)
        (term_count,), (min_count,) = count_device_terms(values, np.array([0, len(values)]))
        return cls.create(values[:term_count], min_count, ",".join(map(str, terms)).encode())

    @classmethod
    def create(cls, values: NDArray[np.int64], min_count: int, text: bytes) -> "SequenceTask":
        padded = np.zeros(MAX_DEVICE_TERMS, np.int64)
        padded[: len(values)] = values
        size = max(_MIN_TEXT_BYTES, 1 << len(text).bit_length())
        characters = np.frombuffer(text.ljust(size), np.uint8)
        return cls(split_words(padded), np.int32(len(values)), np.int32(min_count), characters)

    def split_text(self) -> list[bytes]:
        return np.asarray(self.text).tobytes().rstrip().split(b",")


def narrow_term(term: int) -> int:
    return term if abs(term) < 2**VALUE_BITS else HUGE


def split_words(values: NDArray[np.int64]) -> NDArray[np.uint32]:
    return values.astype("<i8", copy=False).view("<u4").reshape(-1, 2)


def count_leading_terms(ends_prefix: NDArray[np.bool_], offsets: NDArray[Any]) -> NDArray[Any]:
    """For each sequence, the number of terms before the first for which `ends_prefix` is set."""
    positions = np.append(np.flatnonzero(ends_prefix), offsets[-1])
    ends = positions[np.searchsorted(positions, offsets[:-1])]
    return np.minimum(ends, offsets[1:]) - offsets[:-1]


def count_device_terms(
    values: NDArray[np.int64], offsets: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each sequence's `term_count` and `min_count`, for narrowed terms that start at `offsets`."""
    fit_counts = count_leading_terms(values == HUGE, offsets)
    # A short prefix is weak evidence, so the run must also overflow on the term after it.
    has_marker = (fit_counts < MIN_MATCHED_TERMS) & (fit_counts < np.diff(offsets))
    is_large = (values >= 2**_HEADROOM_BITS) | (values <= -(2**_HEADROOM_BITS))
    min_counts = np.minimum(count_leading_terms(is_large, offsets), MIN_MATCHED_TERMS)
    return np.minimum(fit_counts + has_marker, MAX_DEVICE_TERMS), min_counts
