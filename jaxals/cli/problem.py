"""What the commands need to know about a machine beyond the protocol."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxals import (
    ContextPrior,
    InputError,
    Machine,
    Prior,
    Status,
    code_length,
    evaluate,
    load_prior,
)
from jaxals.cli.options import PriorType
from jaxals.cli.report import Fields
from jaxals.errors import require_between
from jaxals.learning.als import Reward, per_task
from jaxals.machine import MAX_STEPS, State, Task
from jaxals.priors.context import MAX_ORDER
from jaxals.priors.interface import AnyPrior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Program = NDArray[np.int32]


class Execution(NamedTuple):
    """The outcome of the `run` command's program."""

    status: Status
    steps: int | None  # None if the program solves the task but the machine cannot run it
    reward: float
    instruction_count: int
    message: str | None = None


@dataclass
class Case:
    """One task. A machine's subclass defines how a program is run, checked and presented."""

    name: str
    machine: Machine
    task: Task
    max_steps: int = field(default=MAX_STEPS, kw_only=True)  # the command's --max-steps
    has_figure: ClassVar[bool] = False
    draws_trace: ClassVar[bool] = False  # whether `render_text` calls `trace`

    def prepare_program(self, program: Program) -> Program:
        """What the `run` command executes for a parsed program."""
        return program

    def compute_code_length(self, program: Program, prior: AnyPrior) -> float:
        """The bits of a program that `execute_program` has run."""
        return code_length(self.machine, self.task, program, prior, self.max_steps)

    def execute_program(self, program: Program) -> Execution:
        """Run `program` for the `run` command, for at most `max_steps`."""
        outcome = evaluate(self.machine, self.task, program, self.max_steps)
        status = Status(int(outcome.status))
        return Execution(
            status, int(outcome.steps), float(outcome.reward), int(outcome.instructions)
        )

    def describe_refutation(self, program: Program) -> str | None:
        """Why a solution of `task` is wrong on held-out data, or None if it is not."""
        return None

    def get_report_fields(self, program: Program) -> Fields:
        """Additional keys of the report."""
        return {}

    def get_code_length_fields(self, code_length: float) -> Fields:
        """Additional keys that depend on a solution's code length in bits."""
        return {}

    def render_text(self, program: Program) -> str | None:
        """A drawing for the terminal."""
        return None

    def create_figure(self, program: Program) -> "Figure":
        """The picture for --plot. Only called if `has_figure` is set."""
        raise NotImplementedError

    def describe_state(self, state: State) -> str:
        """A state on one line, for --trace."""
        return " ".join(str(np.asarray(leaf).tolist()) for leaf in jax.tree.leaves(state))


@dataclass
class Problem:
    machine: Machine
    cases: list[Case]
    reward: Reward = per_task  # for the success-story algorithm
    search_options: dict[str, Any] = field(default_factory=dict)  # for `solve`'s search
    default_prior: Callable[[], AnyPrior] | None = None  # in place of the uniform one
    task_option: str = "--goal"  # the option that selects one case

    def load_prior(self, path: Path | None) -> AnyPrior:
        if path:
            return load_prior(path, self.machine)
        return self.default_prior() if self.default_prior else Prior.uniform(self.machine)

    def load_learning_prior(
        self,
        path: Path | None,
        prior_type: PriorType | None,
        order: int | None,
        reuse: bool = False,
    ) -> AnyPrior:
        """The prior that a learner starts from. An address prior can be a context prior's base."""
        prior = self.load_prior(path)
        if isinstance(prior, ContextPrior) and prior_type == PriorType.ADDRESS:
            if path:
                raise InputError(f"{path} is a context prior: omit --prior-type address")
            prior = prior.base
        if isinstance(prior, Prior) and prior_type == PriorType.CONTEXT:
            prior = ContextPrior.uniform(self.machine, base=prior)
        if isinstance(prior, Prior):
            if order is not None or reuse:
                raise InputError("--order and --reuse need --prior-type context")
            return prior
        order = prior.order if order is None else order
        require_between("order", order, 0, MAX_ORDER)
        return replace(prior, order=order, reuse=prior.reuse or reuse)

    def get_single_case(self, plot: Path | None = None) -> Case:
        """The only case, which must have a figure if `plot` is given."""
        if len(self.cases) > 1:
            names = ", ".join(case.name for case in self.cases)
            raise InputError(
                f"this command takes one task; choose one of {names} ({self.task_option})"
            )
        if plot and not self.cases[0].has_figure:
            raise InputError("this machine has no picture: omit --plot")
        return self.cases[0]


@dataclass(frozen=True)
class MachineCommand:
    """A machine on the command line.

    `metavar` names the positional argument; "FILE" makes it an input that no output may replace.
    `load_problem` takes those arguments as `sources`, then the machine's own typer options, and
    its docstring is the help. `census` replaces the generic census command.
    """

    metavar: str
    load_problem: Callable[..., Problem]
    census: Callable[..., bool] | None = None
    takes_any_count: bool = False  # of positional arguments, for every verb
