"""The stored form of a context prior, in which tokens and roles are matched by name."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from jaxals import storage
from jaxals.errors import InputError
from jaxals.language import Language
from jaxals.priors import address
from jaxals.priors.automaton import Contexts, merge_contexts
from jaxals.priors.fragments import MAX_FRAGMENT_LENGTH

SETTINGS = "order", "base_share", "reuse", "capacity"
_UNKNOWN = -2


class _StoredFragment(TypedDict):
    tokens: list[int]
    uses: int


class _StoredContextPrior(TypedDict):
    prior_type: Literal["context"]
    order: int
    base_share: float
    reuse: bool
    capacity: int
    base: address.StoredPrior
    tokens: list[str]
    roles: list[str]
    columns: list[list[str]]  # a factor and a value
    contexts: list[list[int]]  # without their padding
    weights: list[list[float]]  # a column and its weight in turn, for each context
    fragments: list[_StoredFragment]


class Names(NamedTuple):
    """What the indices of a `Model` stand for."""

    tokens: Sequence[str]
    roles: Sequence[str]
    columns: Sequence[tuple[str, ...]]

    @classmethod
    def create(cls, language: Language, roles: Sequence[str]) -> "Names":
        columns = [(factor.name, label) for factor in language.factors for label in factor.labels]
        return cls(language.names, roles, columns)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Names":
        return cls(stored["tokens"], stored["roles"], [*map(tuple, stored["columns"])])


class Model(NamedTuple):
    contexts: Contexts
    weights: NDArray[np.float32]
    fragments: Sequence[tuple[Sequence[int], int]]


@contextmanager
def open_prior(path: str | PathLike[str], language: Language) -> Iterator[Any]:
    """The checked contents of a file with either type of prior."""
    with storage.open_stored(path, "prior", language) as stored:
        schema = _StoredContextPrior if "prior_type" in stored else address.StoredPrior
        yield storage.validate_fields(stored, schema)


def encode_model(model: Model, names: Names) -> dict[str, Any]:
    weights: list[list[float]] = [[] for _ in model.weights]
    rows, columns = np.nonzero(model.weights)
    # The shortest decimal of a float32 reads back as the same float32.
    values = model.weights[rows, columns].astype(str).astype(float)
    for row, column, value in zip(rows.tolist(), columns.tolist(), values.tolist(), strict=True):
        weights[row] += column, value
    return {
        "tokens": list(names.tokens),
        "roles": list(names.roles),
        "columns": [*map(list, names.columns)],
        "contexts": [
            [role, *(n for n in rest if n >= 0)] for role, *rest in model.contexts.tolist()
        ],
        "weights": weights,
        "fragments": [{"tokens": list(each), "uses": uses} for each, uses in model.fragments],
    }


def decode_model(stored: dict[str, Any], names: Names) -> Model:
    """The model in the numbering of `names`, without what they lack."""
    token_map, role_map, column_map = map(_match_names, Names.from_json(stored), names)
    token_map = np.append(token_map, len(names.tokens))
    if (token_map[:-1] == _UNKNOWN).all() or (role_map == _UNKNOWN).all():
        raise InputError("the prior shares no token or no role with this machine")
    lengths, entries = _flatten_lists(stored["contexts"], np.int64)
    if stored["contexts"][0] != [-1] or entries[1:].min(initial=0) < 0 or not lengths.all():
        raise ValueError("a context has a negative or a missing index")
    if lengths.max() > 1 + MAX_FRAGMENT_LENGTH:
        raise ValueError(f"a context has more than {MAX_FRAGMENT_LENGTH} tokens")
    contexts = np.full((len(lengths), lengths.max()), -1, np.int64)
    contexts[np.arange(lengths.max()) < lengths[:, None]] = entries
    if len(np.unique(contexts, axis=0)) < len(contexts):
        raise ValueError("a context is listed twice")
    contexts[1:, 0] = role_map[contexts[1:, 0]]
    contexts[:, 1:] = np.where(contexts[:, 1:] < 0, -1, token_map[contexts[:, 1:]])

    lengths, entries = _flatten_lists(stored["weights"], np.float64)
    rows = np.repeat(np.arange(len(contexts)), lengths // 2)
    columns, values = entries.reshape(-1, 2).T
    if (lengths % 2).any() or not (entries >= 0).all():
        raise ValueError("weights must be pairs of a column and a number from 0 up")
    columns = column_map[columns.astype(np.intp)]
    weights = np.zeros((len(contexts), len(names.columns)), np.float32)
    is_known = columns != _UNKNOWN
    weights[rows[is_known], columns[is_known]] = values[is_known]

    is_kept = (contexts != _UNKNOWN).all(axis=1)
    if any(min(each["tokens"], default=-1) < 0 for each in stored["fragments"]):
        raise ValueError("a fragment has a negative or a missing token")
    fragments = [(token_map[each["tokens"]].tolist(), each["uses"]) for each in stored["fragments"]]
    known_fragments = [each for each in fragments if _UNKNOWN not in each[0]]
    return Model(contexts[is_kept].astype(np.int32), weights[is_kept], known_fragments)


def carry_over(old: dict[str, Any], new: dict[str, Any]) -> None:
    """Add to `new` what the stored prior `old` holds on tokens, roles and cells that it lacks."""
    address.carry_over(old.get("base", old), new["base"])
    if "prior_type" not in old:
        return
    own = Names.from_json(new)
    pairs = zip(own, Names.from_json(old), strict=True)
    names = Names._make(
        [*ours, *(Counter(theirs) - Counter(ours)).elements()] for ours, theirs in pairs
    )
    ours, theirs = decode_model(new, names), decode_model(old, names)
    contexts, rows = merge_contexts(ours.contexts, theirs.contexts, 2**31)
    weights = np.zeros((len(contexts), len(names.columns)), np.float32)
    weights[rows] = theirs.weights
    weights[: len(ours.contexts), : len(own.columns)] = ours.weights[:, : len(own.columns)]
    factors = np.array([factor for factor, _ in names.columns])
    for factor in set(factors):
        block = weights[:, factors == factor]
        weights[:, factors == factor] = block / np.maximum(block.sum(axis=1, keepdims=True), 1)
    extra = [each for each in theirs.fragments if max(each[0]) >= len(own.tokens)]
    new |= encode_model(Model(contexts, weights, [*ours.fragments, *extra]), names)
    new["capacity"] = max(new["capacity"], len(contexts))


def _match_names(stored: Sequence[Any], names: Sequence[Any]) -> NDArray[np.intp]:
    """The index in `names` of each stored name. Equal names are paired in order."""
    indices: dict[Any, list[int]] = {}
    for index, name in reversed(list(enumerate(names))):
        indices.setdefault(name, []).append(index)
    return np.array([indices[name].pop() if indices.get(name) else _UNKNOWN for name in stored])


def _flatten_lists(lists: list[list[Any]], dtype: type) -> tuple[NDArray[np.intp], NDArray[Any]]:
    return np.array([*map(len, lists)]), np.array([x for each in lists for x in each], dtype)
