"""The text of a tree in both directions. Neither recurses, so depth needs no limit of its own."""

import re
from collections.abc import Sequence

from jaxals.errors import InputError
from jaxals.grammar.productions import HOLE, Production, fill_template
from jaxals.language import OPEN

MAX_SYMBOLS = 2**16
_SYMBOL = re.compile(r'"[^"]*"|\|[^|]*\||[()]|[^\s()]+')

# For each nonterminal that derives the term at some index: the tokens, and the index after it
Derivations = dict[int, tuple[list[int], int]]


def format_tree(productions: Sequence[Production], program: Sequence[int]) -> str:
    """The text of tokens in prefix order. A missing subtree is written `?`."""
    tokens, pending_count = [], 1
    for token in program:
        if token == OPEN or not pending_count:
            break
        tokens.append(token)
        pending_count += len(productions[token].arguments) - 1
    texts = ["?"] * pending_count
    for token in reversed(tokens):
        production = productions[token]
        texts.append(fill_template(production, [texts.pop() for _ in production.arguments]))
    return texts[0]


def parse_tree(productions: Sequence[Production], text: str) -> list[int]:
    """The tokens of the shortest derivation, and of those the first. `?` ends the tokens."""
    symbols = _SYMBOL.findall(text[: 16 * MAX_SYMBOLS + 1])
    if len(symbols) > MAX_SYMBOLS or len(text) > 16 * MAX_SYMBOLS:
        raise InputError(f"the text is too long: the limit is {MAX_SYMBOLS:,} symbols")
    patterns = [_SYMBOL.findall(each.template) for each in productions]
    known = {"?"}.union(*patterns)
    for symbol in symbols:
        if symbol not in known:
            raise InputError(f"{symbol[:40]!r} is not in the grammar")
    if symbols.count("(") != symbols.count(")"):
        raise InputError(f"the text has {symbols.count('(')} ( but {symbols.count(')')} )")
    table: list[Derivations] = [{} for _ in range(len(symbols) + 1)]

    def match_production(token: int, index: int) -> tuple[list[int], int] | None:
        tokens, arguments = [token], productions[token].arguments
        for part in patterns[token]:
            if hole := arguments and HOLE.fullmatch(part):
                if not (child := table[index].get(arguments[int(hole[1])])):
                    return None
                tokens, index = tokens + child[0], child[1]
            elif symbols[index : (index := index + 1)] != [part]:
                return None
        return tokens, index

    for index, symbol in reversed(list(enumerate(symbols))):
        derivations, has_changed = table[index], symbol != ")"
        if symbol == "?":
            derivations.update({each.nonterminal: ([OPEN], index + 1) for each in productions})
        while has_changed:  # A chain production depends on another derivation of the same term.
            has_changed = False
            for token, production in enumerate(productions):
                new, old = match_production(token, index), derivations.get(production.nonterminal)
                if new and (not old or _get_order(new) < _get_order(old)):
                    derivations[production.nonterminal], has_changed = new, True
    tokens, end = table[0].get(0, ([], -1))
    if end != len(symbols):
        failed = [n for n, symbol in enumerate(symbols) if symbol == "(" and not table[n]]
        term = " ".join(symbols[failed[-1] if failed else 0 :][:12])
        raise InputError(f"the grammar does not derive the term that starts with {term!r:.80}")
    length = len(tokens) - tokens.count(OPEN)
    if OPEN in tokens[:length]:
        raise InputError("only the last subtrees of a program can be ?")
    return tokens[:length]


def _get_order(derivation: tuple[list[int], int]) -> tuple[int, int, list[int]]:
    tokens, end = derivation
    return -end, len(tokens), tokens
