"""The best confirmed program of each task, during mining."""

import threading
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxals.errors import InputError
from jaxals.language import OPEN
from jaxals.learning.screening import CLOSED, UNSOLVED, Matches
from jaxals.learning.variation import compute_roles
from jaxals.machine import Task
from jaxals.output_machine import OutputMachine
from jaxals.priors.derivation import Derivation
from jaxals.priors.interface import AnyPrior
from jaxals.runtime.cancellation import call_preemptibly, check_cancelled
from jaxals.solvers.matching import OTHER_TASKS
from jaxals.solvers.output_trie import OutputTrie

_MAX_REFUTATIONS = 32  # An unsolved task is closed once `confirm` has rejected this many programs.


class Entry(NamedTuple):
    """A solution, ordered so that the least one is the best."""

    size: int
    steps: int
    tokens: tuple[int, ...]  # without the open cells at the end


class Archive:
    """A round's finds are kept apart until it ends, so their order of arrival changes nothing."""

    def __init__(self, machine: OutputMachine, tasks: Sequence[Task], trie: OutputTrie) -> None:
        self._machine, self._tasks, self._trie = machine, tasks, trie
        self.entries, self.pending = dict[int, Entry](), dict[int, Entry]()
        self.sizes = np.full(len(tasks), UNSOLVED)
        self.found_at = np.zeros(len(tasks), np.int64)  # the count of programs that had been tried
        self._refutations = defaultdict[int, set[int]](set)  # checksums of programs
        self._updates: list[Any] = []
        self._lock = threading.Lock()

    def add_matches(self, programs: NDArray[Any], matches: Matches) -> None:
        """Confirm each run on the tasks that it improves. Several threads may call this at once."""
        rows = zip(*(column.tolist() for column in (*matches, programs)), strict=True)
        for size, steps, node, is_undecided, tokens in sorted(rows):
            check_cancelled()
            entry = Entry(size, steps, tuple(tokens[:size]))
            indices = self._trie.list_earlier_matches(node)
            for index in indices + self._trie.list_matches(node, is_undecided):
                if size >= self.sizes[index] or entry >= self.pending.get(index, (UNSOLVED,)):
                    continue
                if self.confirm(entry, index):
                    self._add_update(index, entry)
                elif index not in self.entries:
                    self._add_update(index, zlib.crc32(repr(entry.tokens).encode()))

    def confirm(self, entry: Entry, index: int) -> bool:
        program = np.full(self._machine.language.cells, OPEN, np.int32)
        program[: entry.size] = entry.tokens
        return bool(call_preemptibly(self._machine.confirm, program, self._tasks[index]))

    def _add_update(self, index: int, update: Entry | int) -> None:
        with self._lock:
            self._updates.append((index, update))
            self.merge_updates(self._updates[-1:])

    def take_updates(self) -> list[Any]:
        """Plain data on what has been confirmed and refuted since the last call."""
        updates, self._updates = self._updates, []
        return updates

    def merge_updates(self, updates: Iterable[Any]) -> None:
        for index, update in updates:
            if isinstance(update, int):
                if len(self._refutations[index]) < _MAX_REFUTATIONS:
                    self._refutations[index].add(update)
            else:
                entry = Entry(update[0], update[1], tuple(update[2]))
                self.pending[index] = min(self.pending.get(index, entry), entry)

    def commit_round(self, program_count: int) -> dict[int, Entry]:
        """Returns the entries that have changed."""
        changed, self.pending, self._updates = self.pending, {}, []
        self.entries |= changed
        self.sizes[[*changed]] = [entry.size for entry in changed.values()]
        self.found_at[[*changed]] = program_count
        for index, checksums in self._refutations.items():
            if len(checksums) == _MAX_REFUTATIONS and index not in self.entries:
                self.sizes[index] = CLOSED
        return changed

    def count_solved(self) -> int:
        return len(self.entries) + len(self.pending.keys() - self.entries.keys())

    def to_json(self) -> dict[str, Any]:
        refutations = [
            (n, each) for n, checksums in self._refutations.items() for each in checksums
        ]
        return {
            "entries": [*self.entries.items()],
            "found_at": self.found_at[[*self.entries]].tolist(),
            "closed": np.flatnonzero(self.sizes == CLOSED).tolist(),
            "updates": [*self.pending.items(), *refutations],
        }

    def restore(self, stored: dict[str, Any]) -> None:
        """Into a new archive. The solutions are confirmed first, which may be cancelled."""
        for index, update in stored["entries"] + stored["updates"]:
            if not isinstance(update, int) and not self.confirm(Entry(*update), index):
                raise InputError(OTHER_TASKS)
        self.merge_updates(stored["entries"])
        self.commit_round(0)
        self.found_at[[*self.entries]], self.sizes[stored["closed"]] = stored["found_at"], CLOSED
        self.merge_updates(stored["updates"])


def stack_programs(entries: Iterable[Entry], cell_count: int) -> NDArray[np.int32]:
    """[entry, cell]"""
    entries = list(entries)
    programs = np.full((len(entries), cell_count), OPEN, np.int32)
    sizes = np.array([entry.size for entry in entries])[:, None]
    programs[np.arange(cell_count) < sizes] = [t for entry in entries for t in entry.tokens]
    return programs


def fit_prior(prior: AnyPrior, arities: Sequence[int], entries: Sequence[Entry]) -> AnyPrior:
    """`prior` fitted to the distinct programs, or itself if there are none."""
    if not (distinct := sorted({entry._replace(steps=0) for entry in entries})):
        return prior
    programs = stack_programs(distinct, prior.language.cells)
    roles, cells = compute_roles(programs, arities), np.arange(programs.shape[1], dtype=np.int32)
    # The menus are 0, since no fit reads them.
    return prior.fit(
        [
            Derivation(cells[:size], 0 * cells[:size], roles[row, :size], programs[row, :size])
            for row, (size, *_) in enumerate(distinct)
        ]
    )
