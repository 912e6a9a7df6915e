"""Times `Grammar.compute_outputs` on random float32 trees, and checks its values against NumPy.

A node evaluation is one node of a tree on one example. Cells after a tree do not count.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxals import OPEN, Grammar, Operator

LEAVES: list[Any] = ["x", "y", "z", 1.0, 2.0]
ARITHMETIC = {"add": 2, "subtract": 2, "multiply": 2, "divide": 2}
# The arity of each function, by its name in NumPy and JAX
FUNCTION_SETS = {
    "arithmetic": ARITHMETIC,
    "transcendental": ARITHMETIC | {"sin": 1, "cos": 1, "exp": 1, "log": 1},
}
CHECKED_TREE_COUNT = 1000
MIN_AGREEMENT = 0.998  # A last bit can decide the sign of a logarithm's argument or of a divisor.


def create_grammar(arities: dict[str, int]) -> Grammar:
    operators = [Operator(name, getattr(jnp, name))(*"E" * n) for name, n in arities.items()]
    return Grammar({"E": (np.float32, LEAVES + operators)})


def draw_trees(arities: dict[str, int], tree_count: int, max_size: int) -> NDArray[np.int32]:
    """Each tree's size is uniform on the odd numbers up to `max_size`."""
    generator = np.random.default_rng(0)
    token_arities = np.array([0] * len(LEAVES) + list(arities.values()))
    trees = np.full((tree_count, max_size), OPEN, np.int32)
    sizes = 2 * generator.integers((max_size + 1) // 2, size=tree_count) + 1
    pending_counts = np.ones(tree_count, int)
    for cell in range(max_size):
        after = pending_counts[:, None] - 1 + token_arities
        free_counts = (sizes - cell - 1)[:, None]
        is_legal = (after <= free_counts) & ((after > 0) | (free_counts == 0))
        tokens = (generator.random(is_legal.shape) * is_legal).argmax(axis=1)
        trees[:, cell] = np.where(cell < sizes, tokens, OPEN)
        pending_counts += token_arities[tokens] - 1
    return trees


def evaluate_with_numpy(
    arities: dict[str, int], tree: NDArray[Any], inputs: dict[str, Any], dtype: Any
) -> NDArray[Any]:
    stack: list[Any] = []
    for token in tree[tree != OPEN][::-1]:
        if token < len(LEAVES):
            stack.append(np.full_like(inputs["x"], inputs.get(LEAVES[token], LEAVES[token]), dtype))
        else:
            name, arity = list(arities.items())[token - len(LEAVES)]
            stack.append(getattr(np, name)(*(stack.pop() for _ in range(arity))))
    return stack[0]


def measure_agreement(
    arities: dict[str, int], trees: NDArray[Any], inputs: dict[str, Any], values: NDArray[Any]
) -> float:
    """The share of a sample that equals NumPy's, where NumPy's float32 equals its float64."""
    rows = np.linspace(0, len(trees) - 1, CHECKED_TREE_COUNT).astype(int)
    with np.errstate(all="ignore"):
        single, double = (
            np.array([evaluate_with_numpy(arities, trees[row], inputs, dtype) for row in rows])
            for dtype in (np.float32, np.float64)
        )
        is_stable = np.isclose(single, double, rtol=1e-5, atol=0, equal_nan=True)
        matches = np.isclose(values[rows], single, rtol=1e-3, atol=1e-5, equal_nan=True)
    return float(matches[is_stable].mean())


def time_calls(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float, float]:
    """The result, the seconds of the first call, and the median of five more."""
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        result = jax.block_until_ready(function(*arguments))
        seconds.append(time.perf_counter() - start)
    return result, seconds[0], float(np.median(seconds[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trees", type=int, default=30_000)
    parser.add_argument("--examples", type=int, default=500)
    parser.add_argument("--max-size", type=int, default=31)
    options = parser.parse_args()
    columns = np.random.default_rng(1).uniform(1, 2, (3, options.examples)).astype(np.float32)
    inputs = dict(zip("xyz", columns, strict=True))
    print(f"{options.trees:,} trees, {options.examples:,} examples, {jax.devices()[0].device_kind}")
    print("| functions | call | first call (s) | later calls (s) | nodes/s | agrees with NumPy |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, arities in FUNCTION_SETS.items():
        grammar, trees = (
            create_grammar(arities),
            draw_trees(arities, options.trees, options.max_size),
        )
        node_count = int((trees != OPEN).sum()) * options.examples
        direct: Callable[..., Any] = grammar.compute_outputs
        for call, function in ("direct", direct), ("under jit", jax.jit(direct)):
            arguments = jax.device_put((trees, inputs))
            (values, is_defined), first_seconds, seconds = time_calls(function, *arguments)
            agreement = measure_agreement(arities, trees, inputs, np.asarray(values))
            print(
                f"| {name} | {call} | {first_seconds:.2f} | {seconds:.4f} "
                f"| {node_count / seconds:.2e} | {agreement:.2%} |"
            )
            if agreement < MIN_AGREEMENT or not is_defined.all():
                raise SystemExit(f"{name}, {call}: the values differ from NumPy's")


if __name__ == "__main__":
    main()
