"""The protocol that a language implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar

import numpy as np
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxals.errors import InputError
from jaxals.language import Language

# Both are pytrees of arrays, whose layout the machine chooses.
State = Any
Task = Any

MAX_STEPS = 10**9
"""No run is longer. Twice this still fits a 32-bit counter."""

RUNNING, SOLVED, FAILED = 0, 1, 2


class Status(IntEnum):
    """How a run ended. A machine reports the first three; the engine adds the rest."""

    RUNNING = RUNNING
    SOLVED = SOLVED
    FAILED = FAILED
    LOOPS = 3
    OUT_OF_STEPS = 4
    INCOMPLETE = 5
    ILLEGAL = 6


@dataclass(frozen=True)
class Undecided:
    """The verdict of `confirm` on a program that may be a solution. As a Boolean it is False.

    Attributes:
        reason: What prevented a decision, such as "overflow".
    """

    reason: str

    def __bool__(self) -> bool:
        return False


class Machine(ABC):
    """The rules for running one program, with no batch axis and no search logic.

    `reset`, `cell`, `step`, `menu`, `role`, `steps_needed`, `reward`, `max_steps` and
    `census_class` are traced by JAX and must be pure. Machines whose traces are equal share their
    compiled code.

    Attributes:
        max_phase: The phase that a search reaches by default. See `phase_limit`.
        supports_all_of: Whether a program means the same whatever the task, which `AllOf` needs.
    """

    max_phase: ClassVar[int] = 40
    supports_all_of: ClassVar[bool] = True

    @property
    @abstractmethod
    def language(self) -> Language:
        """The cells and tokens. A class attribute or a `cached_property` will do."""

    @abstractmethod
    def reset(self, task: Task) -> State:
        """The state before the first step.

        Args:
            task: Any tree of arrays.
        """

    @abstractmethod
    def cell(self, state: State) -> ArrayLike:
        """The cell that the next step reads. A cell outside the program fails the run.

        Args:
            state: The current state.
        """

    @abstractmethod
    def step(self, state: State, token: Any, task: Task) -> tuple[State, ArrayLike, ArrayLike]:
        """Execute one token.

        Args:
            state: The state before it.
            token: The content of the cell that `cell` names.
            task: The task of the run.

        Returns:
            The new state; RUNNING, SOLVED or FAILED; and the cost in steps. The cost may be 0 for
            bookkeeping, but the step that solves the task costs at least 1.
        """

    def menu(self, state: State) -> ArrayLike:
        """The row of `language.menus` that lists the tokens an open cell may take now.

        Args:
            state: The current state.
        """
        return 0

    def role(self, state: State) -> ArrayLike:
        """An index into `list_roles`: what the next cell is for, as a context prior sees it.

        Args:
            state: The current state, at an open cell.
        """
        return 0

    def list_roles(self) -> Sequence[str]:
        """A distinct name for each `role`. In a tree, that is the parent and the argument index."""
        return ("",)

    def list_arities(self) -> Sequence[int] | None:
        """Each token's number of children, if programs are trees that are read in prefix order.

        The roles then follow from these, and `role` and `list_roles` are not used.
        """
        return None

    def steps_needed(self, state: State, task: Task) -> ArrayLike:
        """A lower bound on the further steps that any program needs to solve the task.

        Search drops a run as soon as its budget cannot cover them. Too high a bound loses
        solutions. With a graded reward, it must bound the steps to any rewarded end.

        Args:
            state: The current state.
            task: The task of the run.
        """
        return 1

    def reward(self, state: State, task: Task) -> ArrayLike | None:
        """The graded reward of a run. Without one, solving earns 1.

        Args:
            state: The state in which the run ends.
            task: The task of the run.
        """
        return None

    def max_steps(self, task: Task) -> ArrayLike:
        """The steps after which the task itself ends a run.

        Args:
            task: The task of the run.
        """
        return MAX_STEPS

    def phase_limit(self, task: Task) -> int:
        """`max_phase`, for machines on which it depends on the size of the task.

        Args:
            task: The task of the search.
        """
        return self.max_phase

    def validate_task(self, task: Task) -> None:  # noqa: B027
        """Raise an `InputError` for a task that this machine cannot run correctly.

        Args:
            task: The task. Under the caller's `jit`, its arrays are traced.
        """

    def relax_task(self, task: Task, has_undecided: bool = False) -> Task:
        """The task on which `step` also accepts the programs that only `confirm` can decide.

        A search for the least Kt runs on it. By default it is `task` itself.

        Args:
            task: The task of the search.
            has_undecided: Whether a lower Kt is `Undecided` already, so that the search has no use
                for more such programs. It must not change the shapes of the result.
        """
        return task

    def confirm(self, program: NDArray[np.int32], task: Task) -> bool | Undecided:
        """Whether a program that `step` has called a solution is one. It runs on the host.

        Override it where `step` only filters. A search passes over the programs that it rejects.
        If one of those is `Undecided`, the result claims nothing from its Kt on.

        Args:
            program: One token or `OPEN` per cell.
            task: The task of the search.
        """
        return True

    def _overrides_confirm(self) -> bool:
        return type(self).confirm is not Machine.confirm

    def has_longer_programs(self) -> bool:
        """Whether a higher length limit would allow other programs."""
        return True

    def describe_limits(self, task: Task) -> str | None:
        """A sentence on the machine's own limits, for the message of a search without a solution.

        Args:
            task: The task of the search.
        """
        return None

    def format(self, program: NDArray[np.int32]) -> str:
        """The text of a program.

        Args:
            program: One token or `OPEN` per cell.
        """
        return self.language.format(program)

    def parse(self, text: str) -> NDArray[np.int32]:
        """The program for a text; the inverse of `format`.

        Args:
            text: A program's text.
        """
        return self.language.parse(text)

    def count_programs(self) -> int:
        """How many programs a census covers."""
        return int(self.language.legal.sum(axis=1).astype(object).prod())

    def count_alike(self, programs: NDArray[np.int32], states: State) -> NDArray[Any]:
        """How many programs of a census each finished run stands for. It runs on the host.

        By default every open cell may hold any legal token. Override it where menus skip symmetric
        programs, or programs end before their last cell.

        Args:
            programs: NumPy integers [run, cell].
            states: The final states, as NumPy arrays with the runs on the first axis.
        """
        choices = self.language.legal.sum(axis=1)
        fits = self.count_programs() < 2**63
        return np.where(programs < 0, choices, 1).prod(axis=1, dtype=np.int64 if fits else object)

    def census_class(self, state: State) -> ArrayLike | None:
        """An index into `list_class_weights`, in place of `count_alike`.

        A census then counts its solutions on the device, which is faster if there are many.

        Args:
            state: The state in which a solution ends.
        """
        return None

    def list_class_weights(self) -> Sequence[int]:
        """How many programs of a census a solution of each `census_class` stands for."""
        return ()


def require_machine(machine: object) -> None:
    if not isinstance(machine, Machine):
        raise InputError(f"machine must be an instance of a jaxals.Machine, not {machine!r:.80}")


def is_grammar(machine: Machine) -> bool:
    """`isinstance(machine, Grammar)`, which a search on another machine must not import."""
    return hasattr(type(machine), "_can_decide")


def needs_confirmation(machine: Machine) -> bool:
    """Whether the machine may reject a solution on the host."""
    return machine._overrides_confirm()
