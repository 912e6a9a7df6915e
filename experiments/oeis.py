"""The OEIS: mining beside QSynt's count, an ablation, prediction, and multi-task search."""

import json
import multiprocessing
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from matplotlib.figure import Figure

import jaxals
from experiments.common import RESULTS_DIRECTORY, OutOption, ReportWriter, format_table
from jaxals.learning.mining import create_mining_prior
from jaxals.machines import SequenceMachine, SequenceTable, load_sequence_prior
from jaxals.plots import BLUE, INK, canvas
from tests.reference.sequence import compute_terms

TableArgument = Annotated[Path, typer.Argument(help="The OEIS `stripped` table.")]
MACHINE = SequenceMachine()
# In a table of 351,663, after 89 hours of search on 16 cores and 34 hours of training.
QSYNT_COUNT = 27_987
MINUTES = 1, 2, 5, 10, 20, 30, 60
TERM_COUNTS = 1, 8, 16, 32  # the lower bounds of the rows of the prediction table

app = typer.Typer(add_completion=False, help=__doc__)


def check_reference(text: str, terms: list[int]) -> bool:
    return compute_terms(text, len(terms)) == terms


def plot_curve(minutes: Any, counts: Any, qsynt_count: int) -> Figure:
    figure, axes = canvas(7.2, 4.2)
    axes.plot(minutes, counts, color=BLUE, linewidth=2, label="jaxals mine")
    label = f"QSynt: {qsynt_count:,} in this table, of {QSYNT_COUNT:,} in its own (123 hours)"
    axes.axhline(qsynt_count, color=INK, linestyle="--", label=label)
    axes.set(xlabel="minutes", ylabel="sequences solved", xlim=(0, None), ylim=(0, None))
    axes.legend(loc="lower right", frameon=False)
    return figure


@app.command("curve")
def report_curve(
    table_path: TableArgument,
    solutions_path: Annotated[Path, typer.Argument(help="What `mine --save` wrote.")],
    report_path: Annotated[Path, typer.Argument(help="What `mine --json` printed.")],
    qsynt_path: Annotated[Path, typer.Argument(help="The names that QSynt solved, one per line.")],
    out: OutOption = RESULTS_DIRECTORY,
) -> None:
    """Check a run of `jaxals mine` with the reference interpreter, and compare it with QSynt."""
    writer, table = ReportWriter("oeis_curve", out), SequenceTable.read(table_path)
    report, qsynt = json.loads(report_path.read_text()), set(qsynt_path.read_text().split())
    lines = map(json.loads, solutions_path.read_text().splitlines())
    texts = {line["name"]: line["program"] for line in lines}
    terms = {name: table.get_terms(n) for n, name in enumerate(table.names) if name in texts}
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        checks = pool.map(check_reference, map(texts.get, terms), terms.values(), chunksize=64)
        confirmed_count = sum(checks)

    history = report["history"]
    minutes = np.array([each["seconds"] + report["compile_seconds"] for each in history]) / 60
    counts = np.array([each["solved_count"] for each in history])
    marks = [mark for mark in MINUTES if mark < minutes[-1]]
    rows = [(f"solved in {mark} min", counts[minutes <= mark].max(initial=0)) for mark in marks]
    rows += [
        (f"solved in {minutes[-1]:.1f} min", len(texts)),
        ("confirmed by the reference interpreter", confirmed_count),
        ("with at least 16 terms", sum(len(each) >= 16 for each in terms.values())),
        ("with a term past 64 bits", sum(max(map(abs, t)) >= 2**63 for t in terms.values())),
        ("solved by QSynt too", len(texts.keys() & qsynt)),
        ("not solved by QSynt", len(texts.keys() - qsynt)),
        ("solved by QSynt only", len(qsynt - texts.keys())),
    ]
    text = format_table(["sequences", "count"], [(name, f"{count:,}") for name, count in rows])
    if (is_ahead := counts > len(qsynt)).any():
        text += (
            f"\nPast the {len(qsynt):,} of QSynt's {QSYNT_COUNT:,} that are in this table "
            f"after {minutes[is_ahead][0]:.1f} min.\n"
        )
    writer.write(text, plot_curve(minutes, counts, len(qsynt)))


@app.command("ablation")
def report_ablation(
    table_path: TableArgument, seconds: float = 30, out: OutOption = RESULTS_DIRECTORY
) -> None:
    """Mine from scratch with each part added in turn, for the same time on the same cores."""
    writer, table = ReportWriter("oeis_ablation", out), SequenceTable.read(table_path)
    address, context = jaxals.Prior.uniform(MACHINE), create_mining_prior(MACHINE)
    methods: dict[str, tuple[Any, bool, bool]] = {
        "uniform prior": (address, False, False),
        "address prior": (address, True, False),
        "context prior": (context, True, False),
        "context prior and variation": (context, True, True),
    }
    rows = []
    for name, (prior, refit, vary) in methods.items():
        run = jaxals.mine(MACHINE, table, prior, refit=refit, vary=vary, time_limit=seconds)
        rows.append([name, f"{len(run.solutions):,}", f"{run.history[-1].programs:,}"])
    writer.write(format_table(["method", f"solved in {seconds:g} s", "programs"], rows))


@app.command("prediction")
def report_prediction(
    table_path: TableArgument, max_programs: int = 5 * 10**7, out: OutOption = RESULTS_DIRECTORY
) -> None:
    """Mine the first half of each sequence from scratch, and test on the rest."""
    writer, table = ReportWriter("oeis_prediction", out), SequenceTable.read(table_path)
    table = table.select(["," in text for text in table.texts])
    halves = [terms[: len(terms) // 2] for terms in (text.split(",") for text in table.texts)]
    half_table = SequenceTable(table.names, [*map(",".join, halves)])
    solved, right = Counter[int](), Counter[int]()
    run = jaxals.mine(MACHINE, half_table, max_programs=max_programs)
    for index, program in run.solutions.items():
        bounds = [bound for bound in TERM_COUNTS if bound <= len(halves[index])]
        solved.update(bounds)
        right.update(bounds * MACHINE.confirm(program, table[index]))
    rows = [
        [f"{bound} or more", f"{count:,}", f"{right[bound]:,}", f"{right[bound] / count:.1%}"]
        for bound, count in sorted(solved.items())
    ]
    writer.write(format_table(["terms seen", "fitted", "right on the rest", "share"], rows))


@app.command("multi-task")
def report_multi_task(
    table_path: TableArgument,
    task_count: int = 1000,
    phase: Annotated[int, typer.Option(help="Draw tasks whose Kt is at most this.")] = 28,
    out: OutOption = RESULTS_DIRECTORY,
) -> None:
    """Time multi-task search against a loop of `search`, under the shipped prior."""
    writer, table = ReportWriter("oeis_multi_task", out), SequenceTable.read(table_path)
    prior = load_sequence_prior(MACHINE)
    table = table.select(table.fit_counts >= 8)
    results = jaxals.search_multi_task(MACHINE, table, prior, max_phase=phase)
    solved = np.flatnonzero([each.solved for each in results])
    tasks = [table[index] for index in np.random.default_rng(0).permutation(solved)[:task_count]]

    def search_each(machine: Any, tasks: Any, prior: Any) -> list[jaxals.Result]:
        return [jaxals.search(machine, task, prior) for task in tasks]

    # These two calls compile what the timed ones need.
    jaxals.search_multi_task(MACHINE, tasks, prior)
    search_each(MACHINE, tasks[:20], prior)
    methods = {"`search_multi_task`": jaxals.search_multi_task, "a loop of `search`": search_each}
    rows, answers = [], []
    for name, run_method in methods.items():
        start = np.array([time.perf_counter(), time.process_time()])
        results = run_method(MACHINE, tasks, prior)  # type: ignore[operator]
        seconds = np.array([time.perf_counter(), time.process_time()]) - start
        answers.append([(each.text, each.kt) for each in results])
        rows.append([name, *seconds.round(2), f"{sum(each.runs for each in results):,}"])
    equal_count = sum(first == second for first, second in zip(*answers, strict=True))
    summary = f"\n{equal_count:,} of {len(tasks):,} tasks get the same program and Kt from both.\n"
    writer.write(format_table(["method", "seconds", "CPU seconds", "runs"], rows) + summary)


if __name__ == "__main__":
    app()
