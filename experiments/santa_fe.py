"""Evaluations that each method needs to eat a whole trail with probability 99%."""

import math
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer
from matplotlib.figure import Figure

import jaxals
from experiments.common import RESULTS_DIRECTORY, OutOption, QuickOption, ReportWriter, format_table
from jaxals.learning.hill_climb import Mutation
from jaxals.machine import Task
from jaxals.machines import AntMachine, Trail
from jaxals.plots import INK, canvas
from jaxals.priors.interface import AnyPrior

EXAMPLE_TRAIL_STEPS = 400
PUBLISHED = {"Chellapilla": 136_000, "Christensen and Oppacher": 20_696}
SANTA_FE = (32, 32), 89, 600  # shape, pellets, steps


class Measurement(NamedTuple):
    method: str
    successes: int
    evaluations: int
    seconds: float
    evaluations_per_success: list[int]
    is_random: bool = True

    @property
    def evaluations_for_99_percent(self) -> float:
        """The random methods restart often, so their time to success is about exponential."""
        mean = self.evaluations / self.successes if self.successes else math.inf
        return mean * math.log(100) if self.is_random else mean

    def format_row(self) -> list[object]:
        error = f" ± {self.successes**-0.5:.0%}" if self.is_random and self.successes else ""
        estimate = f"{self.evaluations_for_99_percent:,.0f}{error}"
        costs = f"{self.evaluations:,}", f"{self.seconds:.1f}"
        return [self.method, estimate if self.successes else "no success", self.successes, *costs]


def measure_improving_als(task: Task, max_steps: int, prior: AnyPrior, label: str) -> Measurement:
    best = jaxals.improve(AntMachine(), task, prior, max_steps=max_steps)
    success_costs = [best.evaluations] * best.reached
    costs = best.evaluations, best.seconds
    name = f"improving ALS{label}"
    return Measurement(name, len(success_costs), *costs, success_costs, is_random=False)


def measure_hill_climbing(
    task: Task, max_steps: int, prior: AnyPrior, label: str, mutation: Mutation, seed_count: int
) -> Measurement:
    climb = partial(jaxals.hill_climb, AntMachine(), task, prior, max_steps=max_steps)
    runs = [climb(seed=seed, mutation=mutation) for seed in range(seed_count)]
    success_costs = [run.evaluations for run in runs if run.reached]
    costs = sum(run.evaluations for run in runs), sum(run.seconds for run in runs)
    name = f"hill-climbing, {mutation}{label}"
    return Measurement(name, len(success_costs), *costs, success_costs)


def measure_sampling(
    task: Task, max_steps: int, prior: AnyPrior, label: str, runs: int
) -> Measurement:
    limits: dict[str, Any] = {"min_steps": max_steps, "max_steps": max_steps}
    sampling = jaxals.sample(AntMachine(), task, prior, runs=runs, **limits)
    intervals = np.diff([0, *(sample.run for sample in sampling.samples)]).tolist()
    costs = sampling.solutions, sampling.runs, sampling.seconds
    return Measurement(f"random sampling{label}", *costs, intervals)


def train_prior(trail: Trail, max_steps: int, seed_count: int) -> tuple[AnyPrior, int]:
    """A context prior fitted to hill-climbing's solutions of a trail, and what those cost."""
    machine, task = AntMachine(), trail.task()
    runs = [
        jaxals.hill_climb(machine, task, seed=n, max_steps=max_steps) for n in range(seed_count)
    ]
    programs = [run.program for run in runs if run.reached and run.program is not None]
    derivations = [jaxals.trace_derivation(machine, task, each, max_steps) for each in programs]
    prior = jaxals.ContextPrior.uniform(machine, reuse=True).fit(derivations)
    return prior, sum(run.evaluations for run in runs)


def plot_successes(measurements: list[Measurement], published: dict[str, int]) -> Figure:
    figure, axes = canvas(7.2, 4.2)
    for measurement in measurements:
        if measurement.evaluations_per_success:
            axes.ecdf(measurement.evaluations_per_success, label=measurement.method, linewidth=2)
    for authors, evaluations in published.items():
        axes.plot(evaluations, 0.99, "o", color=INK)
        axes.annotate(authors, (evaluations, 1.03), ha="center", size=8)
    axes.set(xscale="log", xlabel="evaluations", ylabel="share of successes so far", ylim=(0, 1.1))
    figure.legend(loc="outside lower center", ncols=3, fontsize=8, frameon=False)
    return figure


def main(
    trail: Annotated[Path | None, typer.Argument(help="ECJ's santafe.trl, or another.")] = None,
    max_steps: int = 600,
    quick: QuickOption = False,
    out: OutOption = RESULTS_DIRECTORY,
) -> None:
    if trail is None and not quick:
        raise typer.BadParameter("give the path of santafe.trl, or use --quick")
    writer = ReportWriter("santa_fe", out)
    trail_map = Trail.read(trail) if trail else Trail.example()
    training_trail, training_steps = Trail.example(), EXAMPLE_TRAIL_STEPS
    if quick:
        # The first corners of the trail are enough to show that every method works.
        trail_map, max_steps = Trail(trail_map.food[:5, :12]), 60
        training_trail, training_steps = trail_map, max_steps
    task, (seed_count, runs) = trail_map.task(), (2, 10**4) if quick else (30, 2**25)
    trained, training_cost = train_prior(training_trail, training_steps, seed_count)
    measurements = []
    for label, prior in ("", jaxals.Prior.uniform(AntMachine())), (", trained prior", trained):
        problem = task, max_steps, prior, label
        measurements += [
            measure_hill_climbing(*problem, "random", seed_count),
            measure_hill_climbing(*problem, "systematic", seed_count),
            measure_improving_als(*problem),
            measure_sampling(*problem, runs),
        ]
    for order in 1, 2:
        prior = jaxals.ContextPrior.uniform(AntMachine(), order=order)
        measurements.append(measure_improving_als(task, max_steps, prior, f", context of {order}"))
    published = (
        PUBLISHED if (trail_map.food.shape, trail_map.pellets, max_steps) == SANTA_FE else {}
    )
    rows = [measurement.format_row() for measurement in measurements]
    rows += [[f"published: {name}", f"{count:,}", "", "", ""] for name, count in published.items()]
    header = "method", "evaluations for 99%", "successes", "evaluations made", "seconds"
    text = f"{format_table(header, rows)}\nTraining took {training_cost:,} evaluations.\n"
    writer.write(text, plot_successes(measurements, published))


if __name__ == "__main__":
    typer.run(main)
