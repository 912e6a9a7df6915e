"""The text of a tree in both directions. Neither recurses, so depth needs no limit of its own."""

import heapq
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from jaxals.errors import InputError
from jaxals.grammar.productions import Production, fill_template
from jaxals.language import MAX_CELLS, OPEN

MAX_CHARACTERS = 2**20
_SYMBOL = re.compile(r'"[^"]*"|\|[^|]*\||[(),]|[^\s(),]+')
_SEPARATOR = r"(?:\s++|(?<=[(),])|(?=[(),]))"  # what a space in a template matches


class _Item(NamedTuple):
    """A production whose text has been read up to one of its arguments, or to its end.

    Items are ordered by `end`, and then by the preference for their derivations.
    """

    end: int
    open_count: int
    size: int
    tokens: tuple[int, ...]
    start: int
    nonterminal: int
    argument_count: int  # that have been read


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
    max_length = MAX_CELLS * max(len(production.template) for production in productions)
    if len(text) > MAX_CHARACTERS or len("".join(text.split())) > max(max_length, 2**12):
        raise InputError(f"the text is too long for a tree of at most {MAX_CELLS:,} nodes")
    text = text.strip()
    tokens, index = _derive_text(productions, text)
    if not tokens:
        raise InputError(_describe_error(productions, text, index))
    length = len(tokens) - tokens.count(OPEN)
    if OPEN in tokens[:length]:
        raise InputError("only the last subtrees of a program can be ?")
    return list(tokens[:length])


def _derive_text(productions: Sequence[Production], text: str) -> tuple[tuple[int, ...], int]:
    """Earley's parser on characters, since a template may be any text, infix ones included.

    Returns:
        The best derivation's tokens, if there is one; and the furthest index that was reached.
    """
    # Both are by the start and the nonterminal of a subtree.
    waiting_items = defaultdict[tuple[int, int], list[_Item]](list)
    complete_items = defaultdict[tuple[int, int], list[_Item]](list)
    heap: list[_Item] = []
    visited: set[tuple[int, ...]] = set()

    def read_literal(item: _Item) -> None:
        literals = ("?",) if item.tokens[0] == OPEN else productions[item.tokens[0]].literals
        if match := _compile_literals(literals)[item.argument_count].match(text, item.end):
            heapq.heappush(heap, item._replace(end=match.end()))

    def predict_items(index: int, nonterminal: int) -> None:
        tokens = [n for n, p in enumerate(productions) if p.nonterminal == nonterminal]
        for token in OPEN, *tokens:
            read_literal(_Item(index, int(token == OPEN), 1, (token,), index, nonterminal, 0))

    def append_argument(parent: _Item, child: _Item) -> None:
        counts = parent.open_count + child.open_count, parent.size + child.size
        header = parent.start, parent.nonterminal, parent.argument_count + 1
        read_literal(_Item(child.end, *counts, parent.tokens + child.tokens, *header))

    predict_items(index := 0, 0)
    while heap:
        item = heapq.heappop(heap)
        index, token = item.end, item.tokens[0]
        arguments = () if token == OPEN else productions[token].arguments
        is_complete = item.argument_count == len(arguments)
        state = (item.nonterminal,) if is_complete else (token, item.argument_count)
        if (item.start, index, *state) in visited:
            continue
        visited.add((item.start, index, *state))
        if not is_complete:
            subtree = index, arguments[item.argument_count]
            if subtree not in waiting_items:
                predict_items(*subtree)
            waiting_items[subtree].append(item)
            for child in complete_items[subtree]:
                append_argument(item, child)
        elif (item.start, index, item.nonterminal) == (0, len(text), 0):
            return item.tokens, index
        else:
            complete_items[item.start, item.nonterminal].append(item)
            for parent in waiting_items[item.start, item.nonterminal]:
                append_argument(parent, item)
    return (), index


@lru_cache(maxsize=2**12)
def _compile_literals(literals: tuple[str, ...]) -> list[re.Pattern[str]]:
    """A pattern for each part of a template. White space may stand between any two symbols."""
    patterns = []
    for index, literal in enumerate(literals):
        literal = literal.lstrip() if index == 0 else literal
        literal = literal.rstrip() if index == len(literals) - 1 else literal
        spans = [(0, 0), *(match.span() for match in _SYMBOL.finditer(literal))]
        pattern = ""
        for (_, previous_end), (start, end) in pairwise(spans):
            pattern += _SEPARATOR if start > previous_end else r"\s*+"
            pattern += re.escape(literal[start:end])
        patterns.append(re.compile(pattern + _SEPARATOR * (spans[-1][1] < len(literal))))
    return patterns


def _describe_error(productions: Sequence[Production], text: str, index: int) -> str:
    """Why no derivation reads `text` past `index`."""
    templates = " ".join(production.template for production in productions)
    word_start = index - len(re.split(r"[\s(),]", text[:index])[-1])
    for symbol in _SYMBOL.findall(text, word_start):
        if any(word not in templates for word in re.findall(r"\w+|[^?(),]", symbol)):
            return f"{symbol[:40]!r} is not in the grammar"
    if text.count("(") != text.count(")"):
        return f"the text has {text.count('(')} ( but {text.count(')')} )"
    starts = [0]
    for match in re.finditer("[()]", text[:index]):
        starts = [*starts, match.start()] if match[0] == "(" else starts[:-1] or [0]
    term = " ".join(_SYMBOL.findall(text, starts[-1])[:12])
    return f"the grammar does not derive the term that starts with {term!r:.80}"
