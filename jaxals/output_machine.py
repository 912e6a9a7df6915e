"""The protocol of machines whose runs can be matched against many tasks at once."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxals.machine import Machine, State, Task


class ExpectedOutputs(NamedTuple):
    """A list of tasks, split into what a run reads and what it must emit.

    Attributes:
        inputs: The part that all tasks share. `reset` and `advance` get it as their task.
        words: uint32 [output, word]: the outputs of all tasks, one task after another.
        offsets: [task + 1]: where each task's outputs start. Every task has at least one.
        min_counts: [task]: after this many matching outputs, a run that `advance` ends as SOLVED
            is a candidate. By default a candidate must emit all outputs.
    """

    inputs: Any
    words: NDArray[np.uint32]
    offsets: NDArray[np.integer]
    min_counts: NDArray[np.integer] | None = None


class OutputMachine(Machine):
    """A machine whose run emits outputs that do not depend on the expected ones.

    Its `step` must act as `advance` followed by a comparison with the task's next output.
    `advance`, `get_output` and `bound_output_steps` are traced by JAX and must be pure.
    """

    @abstractmethod
    def split_tasks(self, tasks: Sequence[Task]) -> ExpectedOutputs:
        """On the host: the outputs of each task. Tasks with different inputs raise `InputError`.

        Args:
            tasks: At least one task.
        """

    @abstractmethod
    def advance(self, state: State, token: Any, inputs: Any) -> tuple[State, ArrayLike, ArrayLike]:
        """Execute one token, which emits at most one output.

        Args:
            state: The state before it.
            token: The content of the cell that `cell` names.
            inputs: `ExpectedOutputs.inputs`.

        Returns:
            The new state; the status; and the cost in steps, at least 1 with an output. SOLVED
            means that the device cannot compute further outputs, so `confirm` must decide.
        """

    @abstractmethod
    def get_output(self, state: State) -> tuple[ArrayLike, Any]:
        """The number of outputs so far, and the last one as a vector or tuple of uint32 words.

        Args:
            state: The current state.
        """

    def bound_output_steps(self, state: State, inputs: Any, output_count: Any) -> ArrayLike:
        """A lower bound on the further steps until a run has emitted `output_count` outputs.

        Args:
            state: The current state.
            inputs: `ExpectedOutputs.inputs`.
            output_count: The total, which the run may have reached already.
        """
        return 1
