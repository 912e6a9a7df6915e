"""Bottom-up search of two grammars: integer conditionals, and Hacker's Delight P1 to P20."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import typer

import jaxals
from experiments.common import RESULTS_DIRECTORY, OutOption, QuickOption, ReportWriter, format_table
from experiments.hackers_delight_tables import REFERENCE_FUNCTIONS, generate_tables
from jaxals.grammar import Grammar
from jaxals.operators import BIT_VECTOR_OPERATORS, CORE_OPERATORS, INTEGER_OPERATORS

INTEGER_EXAMPLE_COUNT, TEST_SET_SIZE = 64, 2000
BINARY_NAMES = "and", "or", "xor", "add", "sub", "shl", "lshr", "ashr", "mul", "udiv", "ult", "ule"


def create_integer_grammar() -> Grammar:
    operators = {**CORE_OPERATORS, **INTEGER_OPERATORS}
    terms = [*(operators[name]("I", "I") for name in "+-"), operators["ite"]("B", "I", "I")]
    conditions = [operators["<="]("I", "I"), operators["and"]("B", "B"), operators["not"]("B")]
    return Grammar({"I": (np.int32, [*"xyz", 0, 1, *terms]), "B": (bool, conditions)})


def create_bit_vector_grammar(input_count: int) -> Grammar:
    """A comparison gives 0 or 1, and `ite` tests for a value other than 0."""
    productions = [
        *"xyz"[:input_count],
        *(0, 1, 31),
        *(BIT_VECTOR_OPERATORS[name]("W") for name in ("bvnot", "bvneg")),
        *(BIT_VECTOR_OPERATORS[f"bv{name}"]("W", "W") for name in BINARY_NAMES),
        CORE_OPERATORS["ite"]("W", "W", "W"),
    ]
    return Grammar({"W": (np.int32, productions)})


def create_small_bit_vector_grammar() -> Grammar:
    """Three inputs, without most constants, products, quotients and comparisons."""
    unary = [BIT_VECTOR_OPERATORS[name]("W") for name in ("bvnot", "bvneg")]
    binary = [BIT_VECTOR_OPERATORS[f"bv{name}"]("W", "W") for name in BINARY_NAMES[:7]]
    return Grammar({"W": (np.int32, [*"xyz", 1, *unary, *binary])})


def measure_search(
    grammar: Grammar, training_rows: Any, test_rows: Any, **options: Any
) -> list[str]:
    """The program, its time without compilation, and its score. Outputs are the last column."""
    (*inputs, outputs), (*test_inputs, expected) = np.array(training_rows).T, np.array(test_rows).T
    task = grammar.task(dict(zip("xyz", inputs, strict=False)), outputs)
    result = jaxals.search(grammar, task, **options)
    if result.program is None:
        return [result.status, f"{result.seconds:.3f}", ""]
    values, _ = grammar.compute_outputs(result.program, dict(zip("xyz", test_inputs, strict=False)))
    score = f"{(values == expected).sum()}/{len(expected)}"
    return [f"`{result.text}`", f"{result.seconds:.3f}", score]


def measure_integer_tasks(quick: bool, seed: int) -> Iterator[list[str]]:
    shape = 3, INTEGER_EXAMPLE_COUNT + TEST_SET_SIZE
    grammar, inputs = create_integer_grammar(), np.random.default_rng(seed).integers(-50, 51, shape)
    tasks = {"abs(x - y)": abs(inputs[0] - inputs[1]), "max(x, y, z)": inputs.max(axis=0)}
    for name, outputs in list(tasks.items())[: 1 if quick else None]:
        rows = np.column_stack([*inputs, outputs])
        yield [name, *measure_search(grammar, *np.split(rows, [INTEGER_EXAMPLE_COUNT]))]


def measure_bit_tricks(quick: bool, seed: int, time_limit: float) -> Iterator[list[str]]:
    """Each for the least Kt, and with `first` if that search reaches a limit."""
    for number in [1] if quick else REFERENCE_FUNCTIONS:
        tables = generate_tables(number, seed=seed)
        grammar = create_bit_vector_grammar(len(tables[0][0]) - 1)
        yield (row := [f"P{number}", *measure_search(grammar, *tables, time_limit=time_limit)])
        options = {"first": True, "time_limit": time_limit}
        if "limit" in row:
            yield [f"P{number}, first", *measure_search(grammar, *tables, **options)]
        if number == 19:
            grammar = create_small_bit_vector_grammar()
            yield ["P19, first, small grammar", *measure_search(grammar, *tables, **options)]


def main(
    quick: QuickOption = False,
    out: OutOption = RESULTS_DIRECTORY,
    seed: int = 0,
    time_limit: Annotated[float, typer.Option(help="Seconds for each search.")] = 20,
) -> None:
    writer = ReportWriter("grammars", out)
    rows = [*measure_integer_tasks(quick, seed), *measure_bit_tricks(quick, seed, time_limit)]
    writer.write(format_table(["task", "program", "seconds", "unseen rows correct"], rows))


if __name__ == "__main__":
    typer.run(main)
