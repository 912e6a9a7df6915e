"""`mine --save`: JSON Lines with the name and the program of each solved task."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxals import InputError, Machine, storage
from jaxals.cli.problem import Program
from jaxals.machine import Task

_MAX_CHARACTERS = 2**28


class SolutionsFile:
    """What the file holds at the start is checked and kept, so that a rerun loses no solution."""

    def __init__(self, machine: Machine, names: Sequence[str], tasks: Sequence[Task]) -> None:
        self._machine, self._names, self._tasks = machine, names, tasks
        self.programs, self._lines = dict[int, Program](), dict[int, str]()

    def load(self, path: Path) -> None:
        indices = {name: index for index, name in enumerate(self._names)}
        for number, line in enumerate(storage.read_text(path, _MAX_CHARACTERS).split("\n"), 1):
            if not line.strip():
                continue
            with storage.prefix_errors(f"{path}: line {number}"):
                if not (fields := parse_line(line)):
                    raise InputError('expected {"name": ..., "program": ...}')
                name, program = fields[0], self._machine.parse(fields[1])
                if name not in indices:
                    raise InputError(f"{name[:80]} is not among the tasks; choose another --save")
                if not self._machine.confirm(program, self._tasks[indices[name]]):
                    raise InputError(f"the program does not solve {name}")
            self.add_programs({indices[name]: program})

    def add_programs(self, programs: Mapping[int, Program]) -> None:
        for index, program in programs.items():
            old = self.programs.get(index)
            if old is None or np.count_nonzero(program >= 0) < np.count_nonzero(old >= 0):
                fields = {"name": self._names[index], "program": self._machine.format(program)}
                self.programs[index], self._lines[index] = program, json.dumps(fields) + "\n"

    def save(self, path: Path) -> None:
        storage.write_atomically(path, "".join(line for _, line in sorted(self._lines.items())))


def parse_line(line: str | bytes) -> tuple[str, str] | None:
    """The name and the program's text, or None for any other line."""
    try:
        match json.loads(line):
            case {"name": str(name), "program": str(text), **others} if not others:
                return name, text
    except (ValueError, RecursionError):
        pass
    return None
