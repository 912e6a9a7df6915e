"""The speed of large bottom-up searches, and the time that they take to compile."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import typer

import jaxals
from experiments.common import RESULTS_DIRECTORY, OutOption, ReportWriter, format_table
from experiments.grammars import create_bit_vector_grammar
from experiments.hackers_delight_tables import generate_tables
from experiments.list_grammar import create_list_grammar, create_unsolvable_task
from jaxals.engine.tuning import get_devices
from jaxals.grammar import Grammar, GrammarTask

HEADER = "search", "ended by", "Kt ruled out", "candidates", "seconds", "per second", "compilation"


def list_searches(seed: int) -> Iterator[tuple[str, Grammar, GrammarTask, dict[str, Any]]]:
    grammar = create_bit_vector_grammar(3)
    *inputs, outputs = np.array(generate_tables(19, seed=seed)[0]).T
    yield "P19", grammar, grammar.task(dict(zip("xyz", inputs, strict=True)), outputs), {}
    grammar = create_list_grammar()
    task = create_unsolvable_task(grammar, seed)
    yield "lists", grammar, task, {}
    yield "lists, first", grammar, task, {"first": True}


def main(
    out: OutOption = RESULTS_DIRECTORY,
    seed: int = 0,
    time_limit: Annotated[float, typer.Option(help="Seconds for each search.")] = 5,
) -> None:
    """Each search runs until a limit. One that reuses earlier kernels compiles nothing."""
    writer, rows = ReportWriter("bottom_up", out), []
    for name, grammar, task, options in list_searches(seed):
        result = jaxals.search(grammar, task, time_limit=time_limit, max_phase=100, **options)
        figures = f"{result.runs:,}", f"{result.seconds:.2f}", f"{result.runs / result.seconds:.2e}"
        ending = ", ".join(result.limits) or result.status
        rows.append([name, ending, result.phase, *figures, f"{result.compile_seconds:.2f} s"])
    devices = get_devices()
    writer.write(f"{format_table(HEADER, rows)}\n{len(devices)} x {devices[0].device_kind}\n")


if __name__ == "__main__":
    typer.run(main)
