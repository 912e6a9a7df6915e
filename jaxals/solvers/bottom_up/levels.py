"""Levels: the entries of one symbol and one weight. A level is stored when another needs it."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from jaxals.solvers.bottom_up.bank import Bank
from jaxals.solvers.bottom_up.dispatch import Work
from jaxals.solvers.bottom_up.rules import RuleSet
from jaxals.solvers.bottom_up.tiles import Block, Rule


class Levels:
    def __init__(self, rules: RuleSet, bank: Bank) -> None:
        self.rules, self.bank = rules, bank
        # By symbol: the entries of each level that has any, and the first weight not yet stored
        self.entries: list[dict[int, range]] = [{} for _ in rules.by_symbol]
        self.next_weights = [0] * len(rules.by_symbol)
        self.candidate_count = 0

    def store_through(self, symbol: int, max_weight: int) -> Work[None]:
        while (weight := self.next_weights[symbol]) <= max_weight:
            yield from self.store_arguments(symbol, weight)
            blocks, first = self.list_blocks(symbol, weight), self.bank.entry_count
            yield from self.bank.store(blocks)
            if self.bank.entry_count > first:
                self.entries[symbol][weight] = range(first, self.bank.entry_count)
            self.candidate_count += sum(block.size for block in blocks)
            self.next_weights[symbol] += 1

    def store_arguments(self, symbol: int, weight: int) -> Work[None]:
        """Store every level that the candidates of this one are made from."""
        min_weights = self.rules.min_weights
        for rule in self.rules.by_symbol[symbol]:
            spare_weight = weight - rule.weight - sum(min_weights[n] for n in rule.arguments)
            for argument in rule.arguments if spare_weight >= 0 else ():
                yield from self.store_through(argument, min_weights[argument] + spare_weight)

    def list_blocks(self, symbol: int, weight: int) -> list[Block]:
        """The candidates of a level, as far as their arguments are stored."""
        return [each for rule in self.rules.by_symbol[symbol] for each in self.apply(rule, weight)]

    def apply(self, rule: Rule, weight: int) -> Iterator[Block]:
        if rule.arguments:
            for ranges in self._split_weight(rule.arguments, weight - rule.weight):
                if not rule.is_symmetric or ranges[0].start <= ranges[1].start:
                    yield Block(rule, ranges)
        elif weight == rule.weight:
            seed = self.rules.seeds[rule.number]
            yield Block(rule, (range(seed, seed + 1),))

    def _split_weight(self, symbols: Sequence[int], total: int) -> Iterator[tuple[range, ...]]:
        levels = self.entries[symbols[0]]
        if len(symbols) == 1:
            if total in levels:
                yield (levels[total],)
            return
        for weight, entries in levels.items():
            if weight > total:
                break
            for others in self._split_weight(symbols[1:], total - weight):
                yield entries, *others

    def list_entries(self, symbol: int, max_count: int) -> NDArray[np.int32]:
        """The first entries of a symbol, lightest first."""
        ranges = self.list_ranges(symbol, max_count)
        return np.concatenate([np.arange(r.start, r.stop, dtype="i4") for r in [range(0), *ranges]])

    def list_ranges(self, symbol: int, max_count: int) -> list[range]:
        """`list_entries`, as one range per level."""
        ranges = []
        for entries in self.entries[symbol].values():
            ranges.append(entries[:max_count])
            max_count -= len(ranges[-1])
        return [each for each in ranges if each]

    def is_exhausted(self, weight: int) -> bool:
        """Whether the start symbol has no candidates from this weight on."""
        symbols, pending = set[int](), [0]
        while pending:
            arguments = {n for rule in self.rules.by_symbol[pending.pop()] for n in rule.arguments}
            pending += arguments - symbols
            symbols |= arguments
        ends = [(symbol, self.next_weights[symbol]) for symbol in symbols]
        return all(
            rule.weight + sum(max(self.entries[n], default=0) for n in rule.arguments) < end
            for symbol, end in [(0, weight), *ends]
            for rule in self.rules.by_symbol[symbol]
        )
