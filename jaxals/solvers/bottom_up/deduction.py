"""Deduction from the expected outputs, which proposes trees far larger than the stored ones.

Inverses turn the outputs and stored siblings into goals, lightest first. A goal is met by a stored
tree, by a junction of such trees, or by a decision tree. Each round's effort is proportional to
the number of candidates so far.
"""

import math
from collections.abc import Iterator
from contextlib import suppress

from jaxals.solvers.bottom_up.bank import select_entries
from jaxals.solvers.bottom_up.conditionals import find_decision_tree, list_conditionals
from jaxals.solvers.bottom_up.covers import SAMPLE_SIZE, Junction, find_cover, list_junctions
from jaxals.solvers.bottom_up.dispatch import Work
from jaxals.solvers.bottom_up.levels import Levels
from jaxals.solvers.bottom_up.memory import BankFullError
from jaxals.solvers.bottom_up.tiles import Block, Rule, split_blocks
from jaxals.solvers.bottom_up.trees import Tree, TreeReader

_FIRST_EFFORT = 1000  # candidates
_MAX_HITS = 16  # of one batch of look-ups
# Multiples of the effort: the goals that are looked up, those of a level that is still stored,
# and the operands that are tried in a junction for the first goal.
_LOOK_UP_FACTOR, _STORED_GOAL_FACTOR, _COVER_FACTOR = 4, 0.06, 6
_COVER_EXPONENT = 1.7  # The operands of a later goal fall with this power of its rank.
_EFFORT_PER_COVERED_GOAL, _MAX_COVERED_GOALS = 2**13, 1024


class Deduction:
    def __init__(self, levels: Levels, reader: TreeReader, candidate_count: int) -> None:
        self._levels, self._reader, self._bank = levels, reader, levels.bank
        self._nonterminals = range(levels.rules.nonterminal_count)
        self._effort = _FIRST_EFFORT // 2
        self._earlier_count = candidate_count
        self._combinators: dict[tuple[int, ...], tuple[list[Rule], list[Junction]]] = {}

    @property
    def candidate_count(self) -> int:
        """The goals and operands that were tried."""
        return self._earlier_count + self._bank.scanned_count

    def propose_trees(self, weight: int, is_replay: bool) -> Iterator[list[Tree] | None]:
        """Store one more level. After each slice of work, yield trees that may be solutions.

        With `is_replay`, the level is known to lead to none, and only the bank is rebuilt.
        """
        levels, bank = self._levels, self._bank
        try:
            for _ in levels.store_through(0, weight):
                yield self._read_stored_solution()
        except BankFullError:
            yield self._read_stored_solution()
            self._effort = max(levels.candidate_count, bank.entry_count)
            yield from self._meet_goals(weight)
            raise
        if levels.candidate_count >= 2 * self._effort:
            self._effort = levels.candidate_count
            with suppress(BankFullError):
                yield from self._store_goals(weight)
            if not is_replay:
                yield from self._meet_goals(weight)

    def _read_stored_solution(self) -> list[Tree] | None:
        solution = self._bank.solution
        return None if solution is None else self._reader.read_trees([solution])

    def _get_goal_symbol(self, nonterminal: int) -> int:
        return len(self._nonterminals) + nonterminal

    def _store_goals(self, max_weight: int) -> Work[None]:
        levels, symbols = self._levels, list(map(self._get_goal_symbol, self._nonterminals))
        for weight in range(min(levels.next_weights[n] for n in symbols), max_weight + 1):
            blocks = (block for symbol in symbols for block in levels.list_blocks(symbol, weight))
            if weight and sum(block.size for block in blocks) > _STORED_GOAL_FACTOR * self._effort:
                return
            for symbol in symbols:
                yield from levels.store_through(symbol, weight)

    def _meet_goals(self, weight: int) -> Iterator[list[Tree] | None]:
        reader = self._reader
        blocks = self._limit_blocks(self._list_goal_blocks(weight), _LOOK_UP_FACTOR * self._effort)
        for hits in self._bank.look_up(blocks, _MAX_HITS):
            subtrees = reader.read_trees(hits.partners.tolist())
            yield list(map(reader.fill_goal, hits.records.tolist(), subtrees))
        yield from self._combine_trees(weight)

    def _list_goal_blocks(self, max_weight: int) -> Iterator[Block]:
        """Goals, lightest first, with the symbol of the trees that can meet them."""
        for weight in range(3 * max_weight + 1):
            for nonterminal in self._nonterminals:
                blocks = self._levels.list_blocks(self._get_goal_symbol(nonterminal), weight)
                for rule, ranges in blocks:
                    yield Block(rule._replace(symbol=nonterminal), ranges)

    def _limit_blocks(self, blocks: Iterator[Block], max_count: float) -> Iterator[Block]:
        for block in split_blocks(blocks):
            if max_count <= 0:
                return
            max_count -= block.size
            yield block

    def _combine_trees(self, weight: int) -> Iterator[list[Tree] | None]:
        """Meet goals with decision trees and covers."""
        levels, reader = self._levels, self._reader
        # Large ones fit the examples by chance, so they wait until small trees have been tried.
        max_size = math.isqrt(self._effort) // 4
        goal_count = min(1 + self._effort // _EFFORT_PER_COVERED_GOAL, _MAX_COVERED_GOALS)
        for nonterminal in self._nonterminals:
            goals = levels.list_entries(self._get_goal_symbol(nonterminal), goal_count).tolist()
            if not goals:
                continue
            conditionals, junctions = yield from self._list_combinators(nonterminal)
            for rule in conditionals:
                work = find_decision_tree(levels, reader, rule, goals[0], max_size)
                yield from self._fill_goal(goals[0], work)
            for rank, goal in enumerate(goals, 1):
                operand_count = int(_COVER_FACTOR * self._effort / rank**_COVER_EXPONENT)
                for junction in junctions:
                    operands = self._list_operand_blocks(nonterminal, weight, operand_count)
                    work = find_cover(levels, reader, junction, goal, operands, max_size)
                    yield from self._fill_goal(goal, work)

    def _list_combinators(self, nonterminal: int) -> Work[tuple[list[Rule], list[Junction]]]:
        """They are recognized on samples, which change only until they have their full size."""
        levels = self._levels
        key = nonterminal, *(len(levels.list_entries(n, SAMPLE_SIZE)) for n in self._nonterminals)
        if key not in self._combinators:
            conditionals = yield from list_conditionals(levels, nonterminal)
            self._combinators[key] = conditionals, (yield from list_junctions(levels, nonterminal))
        return self._combinators[key]

    def _fill_goal(self, goal: int, work: Work[Tree | None]) -> Iterator[list[Tree] | None]:
        if subtree := (yield from work):
            yield [self._reader.fill_goal(self._reader.read_records([goal])[0], subtree)]

    def _list_operand_blocks(
        self, nonterminal: int, max_weight: int, max_count: int
    ) -> Iterator[Block]:
        """The stored trees, and then candidates that are not stored yet."""
        levels = self._levels

        def list_blocks() -> Iterator[Block]:
            yield from map(select_entries, levels.list_ranges(nonterminal, max_count))
            for weight in range(levels.next_weights[nonterminal], 2 * max_weight):
                yield from levels.list_blocks(nonterminal, weight)

        return self._limit_blocks(list_blocks(), max_count)
