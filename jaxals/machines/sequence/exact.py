"""The host's interpreter: unbounded integers, with limits on the work and the size of a term."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxals.machines.sequence.python import generate_source
from jaxals.machines.sequence.task import MAX_DEVICE_TERMS

MAX_TERM_WORK = 10**6
"""The default limit for one term: the nodes of each loop's body, times its passes."""

MAX_LOOP_BITS = 2**16
"""The largest value that a loop may store."""

# Indices to check first, which changes no result. After a typing error late in a long file, every
# spelling of the same function is a candidate, and all fail on the same term.
_late_mismatches = deque[int](maxlen=4)


def iterate_terms(
    program: ArrayLike, indices: Iterable[int], max_work: int = MAX_TERM_WORK
) -> Iterator[int]:
    """Yield the term at each index, and stop at the first that is undefined or exceeds a limit."""
    function = _compile_program(np.asarray(program, np.int8).tobytes())
    try:
        for index in indices:
            yield function(index, max_work)
    except (ArithmeticError, ValueError):
        return


def check_terms(program: ArrayLike, expected_terms: Sequence[bytes], max_work: int) -> bool:
    """Whether a program gives all the terms, which are in decimal."""
    suspects = [index for index in tuple(_late_mismatches) if index < len(expected_terms)]
    indices = [*suspects, *range(len(expected_terms))]
    terms = iterate_terms(program, indices, max_work)
    for index in indices:
        if next(terms, None) != int(expected_terms[index]):
            if index >= MAX_DEVICE_TERMS and index not in suspects:
                _late_mismatches.append(index)
            return False
    return True


@lru_cache(maxsize=4096)
def _compile_program(tokens: bytes) -> Callable[[int, int], int]:
    source = generate_source(np.frombuffer(tokens, np.int8), is_checked=True)
    namespace: dict[str, Any] = {"charge_value": _charge_value}
    exec(source, namespace)  # It holds only the fixed token names.
    return namespace["f"]


def _charge_value(work: int, value: int) -> int:
    """Sums of large values take linear time, and products about quadratic time."""
    bits = value.bit_length()
    work -= (bits >> 8) + (bits >> 10) ** 2
    if work < 0 or bits > MAX_LOOP_BITS:
        raise OverflowError
    return work
