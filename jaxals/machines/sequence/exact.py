"""The host's interpreter: unbounded integers, with limits on the work and the size of a term.

A loop's body sees only the loop's own variables. So a call with the same initial values and a
higher count resumes the last one, which makes most sequences linear in the number of terms. It is
charged the work of all its passes, so no result depends on the order of the terms.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxals.machines.sequence.language import COMPR, LOOP, LOOP2, Node, build_tree
from jaxals.machines.sequence.python import translate_tree
from jaxals.machines.sequence.task import MAX_DEVICE_TERMS
from jaxals.runtime.cancellation import check_cancelled

MAX_TERM_WORK = 10**6
"""The default limit for one term: the nodes of each loop's body, times its passes."""

MAX_LOOP_BITS = 2**16
"""The largest value that a loop may store."""

_SMALL_BITS = 256  # Values of up to this size cost no extra work.

# Indices to check first, which changes no result. After a typing error late in a long file, every
# spelling of the same function is a candidate, and all fail on the same term.
_late_mismatches = deque[int](maxlen=4)


def iterate_terms(
    program: ArrayLike, indices: Iterable[int], max_work: int = MAX_TERM_WORK
) -> Iterator[int]:
    """Yield the term at each index, and stop at the first that is undefined or exceeds a limit."""
    create_functions, loop_types = _compile_program(np.asarray(program, np.int8).tobytes())
    meter, loops = _WorkMeter(), list[Callable[..., int]]()
    compute_term, *bodies = create_functions(loops)
    loops += (
        _LOOP_FACTORIES[token](body, size, meter)
        for body, (token, size) in zip(bodies, loop_types, strict=True)
    )
    try:
        for index in indices:
            check_cancelled()
            meter.remaining = max_work
            yield compute_term(index)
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
def _compile_program(tokens: bytes) -> tuple[Any, list[tuple[int, int]]]:
    """A function from the loops to the root and the bodies; and each loop's token and size."""
    bodies, loop_types = list[str](), list[tuple[int, int]]()

    def define_loop(loop: Node) -> str:
        expressions = ", ".join([translate_tree(body, define_loop) for body in loop.arguments])
        bodies.append(f"lambda x, y=0: ({expressions})")
        loop_types.append((loop.token, _count_nodes(loop)))
        return f"loops[{len(bodies) - 1}]"

    root = translate_tree(build_tree(np.frombuffer(tokens, np.int8)), define_loop)
    source = f"lambda loops: [lambda x, y=0: {root}, {', '.join(bodies)}]"
    return eval(source, {}), loop_types  # It holds only the fixed token names.


def _count_nodes(node: Node) -> int:
    return 1 + sum(map(_count_nodes, node.arguments))


class _WorkMeter:
    """The work that the current term has left."""

    __slots__ = ("remaining",)
    remaining: int

    def charge_work(self, work: int) -> None:
        self.remaining -= work
        if self.remaining < 0:
            raise OverflowError

    def charge_value(self, value: int) -> None:
        """Sums of large values take linear time, and products about quadratic time."""
        if (bits := value.bit_length()) > MAX_LOOP_BITS:
            raise OverflowError
        self.charge_work((bits >> 8) + (bits >> 10) ** 2)
        if bits >> 14:
            check_cancelled()


def _create_loop(body: Any, size: int, meter: _WorkMeter) -> Callable[[int, int], int]:
    last_start, last_count, last_x, last_work = None, 0, 0, 0

    def run_loop(count: int, x: int) -> int:
        nonlocal last_start, last_count, last_x, last_work
        if count <= 0:
            return x
        if x != last_start or count < last_count:
            last_start, last_count, last_x, last_work = x, 0, x, 0
        x, before = last_x, meter.remaining
        meter.charge_work(last_work + (count - last_count) * size)
        for y in range(last_count + 1, count + 1):
            x = body(x, y)
            if x.bit_length() > _SMALL_BITS:
                meter.charge_value(x)
        last_count, last_x, last_work = count, x, before - meter.remaining
        return x

    return run_loop


def _create_loop2(body: Any, size: int, meter: _WorkMeter) -> Callable[[int, int, int], int]:
    last_start, last_count, last_pair, last_work = None, 0, (0, 0), 0

    def run_loop2(count: int, x: int, y: int) -> int:
        nonlocal last_start, last_count, last_pair, last_work
        if count <= 0:
            return x
        if (x, y) != last_start or count < last_count:
            last_start, last_count, last_pair, last_work = (x, y), 0, (x, y), 0
        (x, y), before = last_pair, meter.remaining
        meter.charge_work(last_work + (count - last_count) * size)
        for _ in range(count - last_count):
            x, y = body(x, y)
            if x.bit_length() > _SMALL_BITS:
                meter.charge_value(x)
            if y.bit_length() > _SMALL_BITS:
                meter.charge_value(y)
        last_count, last_pair, last_work = count, (x, y), before - meter.remaining
        return x

    return run_loop2


def _create_compr(body: Any, size: int, meter: _WorkMeter) -> Callable[[int], int]:
    found_index, x, last_work = -1, -1, 0

    def run_compr(index: int) -> int:
        nonlocal found_index, x, last_work
        if index < 0:
            raise ValueError("compr has a negative index")
        if index < found_index:
            found_index, x, last_work = -1, -1, 0
        before = meter.remaining
        meter.charge_work(last_work)
        while found_index < index:
            meter.charge_work(size)
            x += 1
            found_index += body(x) <= 0
        last_work = before - meter.remaining
        return x

    return run_compr


_LOOP_FACTORIES: dict[int, Any] = {LOOP: _create_loop, LOOP2: _create_loop2, COMPR: _create_compr}
