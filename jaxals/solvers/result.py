"""The outcome of one Levin search."""

import html
from dataclasses import dataclass, field, fields, replace
from os import PathLike
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from jaxals import storage
from jaxals.errors import InputError
from jaxals.machine import MAX_STEPS, Machine

_KT_TOLERANCE = 1e-4  # Searches round code lengths in different ways.

ResultStatus = Literal["solved", "feasible", "refuted", "exhausted", "limit"]


@dataclass(frozen=True, eq=False)
class Solution:
    """One of the least-Kt solutions.

    Attributes:
        machine: The machine that was searched.
        program: Its tokens.
        kt: Its Kt.
        steps: Its steps.
    """

    machine: Machine = field(repr=False)
    program: NDArray[np.int32]
    kt: float
    steps: int

    @property
    def text(self) -> str:
        """Its text."""
        return self.machine.format(self.program)


class _StoredSolution(TypedDict):
    tokens: list[int]
    kt: float
    steps: int


class _StoredResult(TypedDict):
    status: ResultStatus
    program: str | None
    tokens: list[int] | None
    phase: int
    search_steps: int
    programs: int
    runs: int
    instructions: int
    seconds: float
    compile_seconds: float
    kt: float | None
    steps: int | None
    reward: float | None
    limits: NotRequired[list[str]]
    step_cap: NotRequired[int | None]
    machine_limits: NotRequired[str | None]
    undecided_kt: NotRequired[float]
    undecided_reason: NotRequired[str]
    schedule: NotRequired[str]
    schedule_reason: NotRequired[str]
    runners_up: NotRequired[list[_StoredSolution]]


@dataclass(frozen=True, eq=False)
class Result:
    """The outcome of one search.

    Attributes:
        machine: The machine that was searched.
        status: "solved"; "feasible", with a solution that is not proved least; "refuted", with one
            that is wrong on held-out data; "exhausted"; or "limit".
        phase: The last phase that was completed.
        search_steps: What a search of one program at a time would have spent.
        programs: The programs and prefixes tried, over all phases.
        runs: The runs that were made. It depends on the hardware.
        instructions: The instructions that were executed. It depends on the hardware.
        seconds: Wall time, without compilation.
        compile_seconds: Wall time of tracing and compilation.
        program: The solution's tokens, or None.
        kt: The solution's Kt, or None.
        steps: The solution's steps, or None.
        reward: The solution's reward, or None.
        limits: For "exhausted", what ended runs: "length", "max_steps" or both; or "language" if
            no program of any length is a solution. For "limit" and "feasible", what ended the
            search: "max_phase", "memory", "first", or "time" for a time limit or a signal. It has
            "undecided" if the search passed over a program that may be a solution.
        step_cap: Without a solution, the most steps that a run could take.
        machine_limits: Without a solution, what `machine.describe_limits` said.
        runners_up: With `top_k`, the proved solutions after the first. If they are fewer than
            were asked for, `limits` says why.
        undecided_kt: With "undecided" in `limits`, a lower bound on the Kt of those programs.
        undecided_reason: What prevented the decision, such as "overflow" or "division by zero".
        schedule: What ran the programs: "depth-first" or "lockstep", or "bottom-up".
        schedule_reason: If that is not the fastest way on this device, the reason; else None.
    """

    machine: Machine = field(repr=False)
    status: ResultStatus
    phase: int
    search_steps: int
    programs: int
    runs: int
    instructions: int
    seconds: float
    compile_seconds: float
    program: NDArray[np.int32] | None = field(default=None, repr=False)
    kt: float | None = None
    steps: int | None = None
    reward: float | None = None
    limits: tuple[str, ...] = ()
    step_cap: int | None = field(default=None, repr=False)
    machine_limits: str | None = field(default=None, repr=False)
    runners_up: tuple[Solution, ...] = field(default=(), repr=False)
    undecided_kt: float | None = field(default=None, repr=False)
    undecided_reason: str | None = field(default=None, repr=False)
    schedule: str | None = field(default=None, repr=False)
    schedule_reason: str | None = field(default=None, repr=False)

    @property
    def solved(self) -> bool:
        """Whether `program` is proved to have the least Kt."""
        return self.status == "solved"

    @property
    def has_final_program(self) -> bool:
        """Whether no program that could be decided has a lower Kt. Learners adapt to it."""
        return self.solved or (self.status == "feasible" and self.limits == ("undecided",))

    @property
    def text(self) -> str | None:
        """The solution's text, or None."""
        return None if self.program is None else self.machine.format(self.program)

    @property
    def solutions(self) -> list[Solution]:
        """`program` and the runners-up, least Kt first. Empty if there is no solution."""
        if self.program is None or self.kt is None or self.steps is None:
            return []
        return [Solution(self.machine, self.program, self.kt, self.steps), *self.runners_up]

    @property
    def ruled_out(self) -> float | None:
        """No program with a lower Kt solves the task. None if no program does at all."""
        if self.status == "exhausted":
            return None
        return min(kt for kt in (self.phase, self.kt, self.undecided_kt) if kt is not None)

    @property
    def message(self) -> str:
        """The solution, or why there is none."""
        undecided = self.undecided_reason and (
            f"The search passed over programs from Kt {self.undecided_kt:.4f} on that it could not "
            f"decide: {self.undecided_reason}."
        )
        if self.program is not None:
            remark = {"feasible": "; not proved least", "refuted": "; wrong on held-out data"}
            details = f"Kt {self.kt:.4f}, {self.steps:,} steps, phase {self.phase}"
            solution = f"{self.text}  ({details}{remark.get(self.status, '')})"
            return " ".join(filter(None, [solution, undecided]))
        subject = f"with Kt up to {self.phase}"
        if self.status == "exhausted":
            subject = "of the language" if "language" in self.limits else "within the length limit"
        elif undecided:
            subject = "that could be decided"
        cap = f" in {self.step_cap:,} steps" if (self.step_cap or MAX_STEPS) < MAX_STEPS else ""
        sentences = [f"No program {subject} solves the task{cap}.", undecided, self.machine_limits]
        return " ".join(filter(None, sentences + [_CAUSES.get(name) for name in self.limits]))

    def disclose_undecided(self, kt: float, reason: str, top_k: int = 1) -> "Result":
        """This result, without the claims that a program which may be a solution would refute.

        Args:
            kt: A lower bound on that program's Kt.
            reason: What prevented the decision.
            top_k: How many solutions were asked for.
        """
        proved = [solution for solution in self.solutions if solution.kt <= kt + _KT_TOLERANCE]
        is_complete = self.status in ("solved", "exhausted")
        if len(proved) >= top_k or (not is_complete and kt > self.phase):
            return self
        status = "limit" if self.program is None else self.status if proved else "feasible"
        return replace(
            self,
            status=status,
            runners_up=tuple(proved[1:]),
            limits=(*(name for name in self.limits if name != "language"), "undecided"),
            undecided_kt=kt,
            undecided_reason=reason,
        )

    def __str__(self) -> str:
        return self.message

    def _repr_html_(self) -> str:
        cells = (
            f"<tr><th>{name}</th><td>{html.escape(str(value))}</td></tr>"
            for name, value in self.to_json().items()
            if name not in ("tokens", "runners_up") and value not in (None, [])
        )
        return f"<table>{''.join(cells)}</table>"

    def to_json(self) -> dict[str, Any]:
        """Plain data, with the program both as text and as `tokens`."""
        tokens = None if self.program is None else self.program.tolist()
        plain = {name: getattr(self, name) for name in _PLAIN_FIELDS} | {"limits": [*self.limits]}
        for name in "undecided_kt", "undecided_reason", "schedule", "schedule_reason":
            if plain[name] is None:
                del plain[name]
        if self.runners_up:
            plain["runners_up"] = [
                {"tokens": each.program.tolist(), "kt": each.kt, "steps": each.steps}
                for each in self.runners_up
            ]
        first = {"status": self.status, "program": self.text}
        return first | plain | {"ruled_out": self.ruled_out, "tokens": tokens}

    @classmethod
    def from_json(cls, stored: dict[str, Any], machine: Machine) -> "Result":
        """The inverse of `to_json`.

        Args:
            stored: The plain data.
            machine: The machine that was searched.
        """
        tokens, validate = stored["tokens"], machine.language.validate_program
        program = None if tokens is None else validate(tokens)
        plain = {name: stored[name] for name in _PLAIN_FIELDS if name in stored}
        plain["limits"] = tuple(stored.get("limits", ()))
        runners_up = tuple(
            Solution(machine, validate(each["tokens"]), each["kt"], each["steps"])
            for each in stored.get("runners_up", ())
        )
        return cls(machine, program=program, runners_up=runners_up, **plain)

    def save(self, path: str | PathLike[str]) -> None:
        """Write versioned JSON. A failed write leaves the previous file as it was.

        Args:
            path: The file to write.
        """
        storage.save(path, "result", self.machine.language, self.to_json())

    @classmethod
    def load(cls, path: str | PathLike[str], machine: Machine) -> "Result":
        """Read what `save` wrote.

        Args:
            path: The file to read.
            machine: The machine that was searched.
        """
        with storage.open_stored(path, "result", machine.language, _StoredResult) as stored:
            tokens = stored["tokens"]
            fits = tokens is None or len(tokens) == machine.language.cells
            if not fits or (result := cls.from_json(stored, machine)).text != stored["program"]:
                raise InputError("the result was found with other settings of this machine")
            return result


_PLAIN_FIELDS = [
    each.name for each in fields(Result) if each.name not in ("machine", "program", "runners_up")
]
_CAUSES = {
    "max_steps": "The step cap ended runs (max_steps, --max-steps).",
    "length": "More cells or states would allow other programs.",
    "language": "The search covered the whole language, so no higher limit can help.",
    "max_phase": "The phase limit ended the search (max_phase, --max-phase).",
    "memory": "The memory limit (max_memory, --max-memory) or a lack of memory ended the search.",
    "time": "The time limit or a signal ended the search.",
}
