"""`mine --save`: JSON Lines with the name and the program of each solved task."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from jaxals import InputError, Machine, storage
from jaxals.cli.problem import Program
from jaxals.machine import Task

_MAX_CHARACTERS = 2**28
_LOCK_TIMEOUT_SECONDS = 120


class SolutionsFile:
    """Only a program of no greater size replaces a line, whichever run wrote that line."""

    def __init__(self, machine: Machine, names: Sequence[str], tasks: Sequence[Task]) -> None:
        self._machine, self._names, self._tasks = machine, names, tasks
        self._indices = {name: index for index, name in enumerate(names)}
        self.programs, self._lines = dict[int, Program](), dict[int, str]()
        self._seen_lines = {""}  # those that need no further check

    def load(self, path: Path) -> None:
        """Raises `InputError` for a line that is malformed or does not solve its task."""
        for number, line in enumerate(_read_lines(path), 1):
            with storage.prefix_errors(f"{path}: line {number}"):
                self._add_line(line)

    def add_programs(self, programs: Mapping[int, Program]) -> None:
        """They win ties, so that a resumed run ends with the file of an unbroken one."""
        for index, program in programs.items():
            old = self.programs.get(index)
            if old is not None and np.array_equal(program, old):
                continue
            if old is None or _count_nodes(program) <= _count_nodes(old):
                fields = {"name": self._names[index], "program": self._machine.format(program)}
                self.programs[index], self._lines[index] = program, json.dumps(fields)

    def save(self, path: Path) -> None:
        """Merge with what other runs have written since the last call, and replace the file."""
        with storage.lock_file(path, _LOCK_TIMEOUT_SECONDS):
            foreign_lines = []
            for line in _read_lines(path) if path.exists() else ():
                # Another table may have other terms under the same name.
                with suppress(InputError):
                    self._add_line(line)
                if line not in self._seen_lines:
                    foreign_lines.append(line)
            lines = [line for _, line in sorted(self._lines.items())]
            self._seen_lines.update(lines)
            storage.write_atomically(path, "".join(f"{line}\n" for line in lines + foreign_lines))

    def _add_line(self, line: str) -> None:
        """A line for a task of another table is ignored."""
        if line in self._seen_lines:
            return
        if not (fields := parse_line(line)):
            raise InputError('expected {"name": ..., "program": ...}')
        name, text = fields
        if (index := self._indices.get(name)) is None:
            return
        program, old = self._machine.parse(text), self.programs.get(index)
        if not self._machine.confirm(program, self._tasks[index]):
            raise InputError(f"the program does not solve {name}")
        self._seen_lines.add(line)
        if old is None or _count_nodes(program) < _count_nodes(old):
            self.add_programs({index: program})


def _read_lines(path: Path) -> list[str]:
    return [line.strip() for line in storage.read_text(path, _MAX_CHARACTERS).split("\n")]


def _count_nodes(program: Program) -> int:
    return int(np.count_nonzero(program >= 0))


def parse_line(line: str | bytes) -> tuple[str, str] | None:
    """The name and the program's text, or None for any other line."""
    try:
        match json.loads(line):
            case {"name": str(name), "program": str(text), **others} if not others:
                return name, text
    except (ValueError, RecursionError):
        pass
    return None
