"""Compares address and context priors on unseen mazes, bit tricks and list tasks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer
from matplotlib.figure import Figure
from numpy.typing import NDArray

import jaxals
from experiments.common import RESULTS_DIRECTORY, OutOption, QuickOption, ReportWriter, format_table
from experiments.maze_learning import compute_geometric_mean, format_ratio
from experiments.transfer.families import FAMILIES, Family, Split
from experiments.transfer.methods import ADDRESS_METHODS, CONTEXT_METHODS, Setting, train_prior
from jaxals.machine import Task
from jaxals.plots import BLUE, INK, ORANGE
from jaxals.priors.interface import AnyPrior

METHODS = ADDRESS_METHODS | CONTEXT_METHODS


class Costs(NamedTuple):
    """[split, task]"""

    steps: NDArray[np.float64]
    seconds: NDArray[np.float64]
    is_solved: NDArray[np.float64]


def measure_costs(
    family: Family, tasks: Sequence[Task], prior: AnyPrior | None
) -> NDArray[np.float64]:
    """[field of `Costs`, task]"""
    results = [
        jaxals.search(family.machine, task, prior, max_phase=family.max_phase) for task in tasks
    ]
    return np.array([(each.search_steps, each.seconds, each.solved) for each in results], float).T


def select_prior(family: Family, split: Split, settings: list[Setting]) -> AnyPrior:
    """The prior under which the validation tasks take the fewest steps."""

    def rank_prior(prior: AnyPrior) -> tuple[float, float]:
        steps, _, is_solved = measure_costs(family, split.validation, prior)
        return -is_solved.sum(), compute_geometric_mean(steps)

    return min((train_prior(family, split.training, each) for each in settings), key=rank_prior)


def compare_methods(family: Family, prior_directory: Path, quick: bool) -> dict[str, Costs]:
    prior_directory.mkdir(parents=True, exist_ok=True)
    by_method = {}
    for number, method in enumerate(["uniform", *METHODS]):
        costs = []
        for index, split in enumerate(family.splits):
            path, prior = prior_directory / f"method-{number}-split-{index}.json", None
            if method in METHODS:
                if not path.exists():
                    select_prior(family, split, METHODS[method][: 1 if quick else None]).save(path)
                prior = jaxals.load_prior(path, family.machine)
            costs.append(measure_costs(family, split.test, prior))
        by_method[method] = Costs(*np.stack(costs, axis=1))
    return by_method


def compute_gains(reference: Costs, costs: Costs, uniform: Costs) -> NDArray[np.float64]:
    """A failed search can be short, so it is also charged a search under the uniform prior."""
    first, second = (c.steps + (1 - c.is_solved) * uniform.steps for c in (reference, costs))
    return first / second


def format_gains(gains: NDArray[np.float64]) -> str:
    by_split = [*map(compute_geometric_mean, gains)]
    mean, low, high = map(
        format_ratio, (compute_geometric_mean(gains), min(by_split), max(by_split))
    )
    return f"{mean} ({low} to {high})"


def format_comparison(by_method: dict[str, Costs]) -> str:
    uniform = by_method["uniform"]
    gains = {name: compute_gains(uniform, costs, uniform) for name, costs in by_method.items()}
    best = max(ADDRESS_METHODS, key=lambda name: compute_geometric_mean(gains[name]))
    header = ["prior", "gain over uniform", "quartiles", "worst", f"gain over {best}"]
    header += ["total steps", "total seconds", "unsolved"]
    rows = [
        [
            name,
            format_gains(gains[name]),
            ", ".join(map(format_ratio, np.quantile(gains[name], [0.25, 0.5, 0.75]))),
            format_ratio(gains[name].min()),
            format_gains(compute_gains(by_method[best], costs, uniform)),
            f"{costs.steps.sum():.2e}",
            f"{costs.seconds.sum():.2f}",
            int((1 - costs.is_solved).sum()),
        ]
        for name, costs in by_method.items()
    ]
    return format_table(header, rows)


def plot_gains(comparisons: dict[str, dict[str, Costs]]) -> Figure:
    figure, jitter = Figure((10, 3.4), layout="constrained"), np.random.default_rng(0)
    all_axes = figure.subplots(1, len(comparisons), sharey=True, squeeze=False)[0]
    for axes, (family, by_method) in zip(all_axes, comparisons.items(), strict=True):
        uniform = by_method["uniform"]
        for index, method in enumerate(METHODS):
            gains = compute_gains(uniform, by_method[method], uniform).ravel()
            color = BLUE if method in ADDRESS_METHODS else ORANGE
            axes.plot(gains, index + jitter.uniform(-0.2, 0.2, len(gains)), ".", c=color, alpha=0.4)
            axes.vlines(compute_geometric_mean(gains), index - 0.35, index + 0.35, INK, zorder=3)
        axes.axvline(1, color=INK, linestyle=":")
        axes.set(xscale="log", title=family, ylim=(len(METHODS) - 0.5, -0.5))
        axes.set_yticks(range(len(METHODS)), [name.replace("`", "") for name in METHODS])
    figure.supxlabel("times fewer search steps than the uniform prior; bars are geometric means")
    return figure


def main(
    quick: QuickOption = False,
    out: OutOption = RESULTS_DIRECTORY,
    only: Annotated[str, typer.Option(help="Run the families with this in their name.")] = "",
    resume: Annotated[bool, typer.Option(help="Keep the priors of an earlier run.")] = False,
) -> None:
    writer, comparisons = ReportWriter("transfer", out), {}
    for name in (name for name in FAMILIES if only in name):
        directory = out / "transfer_priors" / name
        for path in () if resume else directory.glob("method-*-split-*.json"):
            path.unlink()
        comparisons[name] = compare_methods(FAMILIES[name](quick), directory, quick)
    tables = (f"{name}:\n\n{format_comparison(each)}" for name, each in comparisons.items())
    writer.write("\n".join(tables), plot_gains(comparisons))


if __name__ == "__main__":
    typer.run(main)
