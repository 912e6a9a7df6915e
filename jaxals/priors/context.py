"""A prior in which a token's probability depends on the tokens before it, and on its role."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from os import PathLike
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxals import storage
from jaxals.errors import InputError, require_between
from jaxals.language import Language
from jaxals.machine import Machine
from jaxals.priors import context_file
from jaxals.priors.address import Prior, get_address_prior_for, normalize_factors, sum_factors
from jaxals.priors.automaton import (
    Automaton,
    Contexts,
    compile_automaton,
    count_tokens,
    merge_contexts,
)
from jaxals.priors.context_table import (
    ContextTable,
    TokenSets,
    accumulate_set_entries,
    list_token_sets,
    rank_set_entries,
)
from jaxals.priors.derivation import Corpus, Derivation
from jaxals.priors.estimation import estimate_weights, list_corpus_contexts
from jaxals.priors.fragments import MAX_FRAGMENT_LENGTH, FragmentCounts, find_fragments
from jaxals.priors.roles import list_role_names

MAX_ORDER = MAX_FRAGMENT_LENGTH
ORDER, BASE_SHARE = 2, 0.01
_DEFAULT_TABLE_ENTRIES, _MAX_TABLE_ENTRIES = 2**20, 2**26
_MIN_DEFAULT_CAPACITY, _MAX_DEFAULT_CAPACITY = 128, 4096


class Fragment(NamedTuple):
    """A run of tokens that recurred in the solutions that a prior was fitted to.

    Attributes:
        text: The tokens' names, with `;` between them.
        tokens: The tokens, in the order of reading.
        uses: How often it occurred, outside other fragments.
    """

    text: str
    tokens: tuple[int, ...]
    uses: int


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ContextPrior:
    """One distribution per context, with backoff to shorter contexts. It is immutable.

    Attributes:
        base: The address prior at the end of every backoff.
        order: The most earlier tokens in a context that is learned, outside fragments.
        base_share: The part of every row that stays `base`. No cell ever costs more than
            -log2(base_share) bits above its cost under `base`.
        reuse: Whether `fit` looks for fragments.
        capacity: The most contexts. It sets the shapes of the compiled search.
        contexts: int32 [context, 1 + length]: a role, then earlier tokens, the latest first.
        weights: float32 [context, column], with the columns of `Prior.probabilities`. What a
            factor's weights lack of 1 goes to the next shorter context.
        fragments: What `fit` found, most useful first.
        roles: The names of the machine's roles.
    """

    base: Prior = field(repr=False)
    order: int
    base_share: float
    reuse: bool
    capacity: int
    contexts: Contexts = field(repr=False)
    weights: NDArray[np.float32] = field(repr=False)
    fragments: tuple[Fragment, ...] = field(repr=False)
    roles: tuple[str, ...] = field(repr=False, metadata={"static": True})

    @classmethod
    def uniform(
        cls,
        machine: Machine,
        *,
        order: int = ORDER,
        base_share: float = BASE_SHARE,
        reuse: bool = False,
        capacity: int | None = None,
        base: Prior | None = None,
    ) -> "ContextPrior":
        """A prior that has learned nothing, and so equals `base`.

        Args:
            machine: The machine whose language it is for.
            order: The most earlier tokens in a context, from 0 to 16.
            base_share: The part of every row that stays `base`, from 0 to 1.
            reuse: Let `fit` find fragments, and make each cheap as a whole.
            capacity: The most contexts. By default 128 to 4,096, for a table of about 8 MB.
            base: The address prior to start from. By default the uniform one.
        """
        base, roles = get_address_prior_for(machine, base), list_role_names(machine)
        require_between("order", order, 0, MAX_ORDER)
        if not (isinstance(base_share, Real) and 0 <= float(base_share) <= 1):
            raise InputError(f"base_share must be from 0 to 1, not {base_share!r}")
        sets = list_token_sets(base)
        width = max(len(sets.tokens), base.language.tokens, len(roles))
        limit = max(1, _MAX_TABLE_ENTRIES // width)
        if capacity is None:
            fitting = max(_MIN_DEFAULT_CAPACITY, _DEFAULT_TABLE_ENTRIES // width)
            capacity = min(fitting, _MAX_DEFAULT_CAPACITY, limit)
        require_between("the number of contexts (capacity)", capacity, 1, limit)
        empty = np.full((1, 1), -1, np.int32), np.zeros_like(sets.base_rows[:1], np.float32)
        settings = int(order), float(base_share), bool(reuse), int(capacity)
        return cls(base, *settings, *empty, (), roles)

    @classmethod
    def from_function(
        cls,
        machine: Machine,
        function: Callable[[NDArray[np.int32], NDArray[np.int32]], ArrayLike],
        *,
        order: int = 1,
        base_share: float = BASE_SHARE,
        base: Prior | None = None,
    ) -> "ContextPrior":
        """A prior from any model of the next token. It is called once, on every context.

        Args:
            machine: The machine whose language it is for.
            function: `function(roles, earlier)` gets roles [context] and earlier tokens [context,
                order], the latest first; before the first token, `earlier` holds the number of
                tokens. It returns logits [context, column]: one for each instruction, then one for
                each value of each argument.
            order: How many earlier tokens the function sees.
            base_share: As for `uniform`.
            base: As for `uniform`.
        """
        settings: dict[str, Any] = {"order": order, "base_share": base_share, "base": base}
        role_count = len(cls.uniform(machine, **settings).roles)
        language, token_count = machine.language, machine.language.tokens
        context_count = 1 + role_count * sum(token_count**n for n in range(order + 1))
        prior = cls.uniform(machine, capacity=context_count, **settings)
        contexts = _list_all_contexts(role_count, token_count, order)
        earlier = np.where(contexts[1:, 1:] < 0, np.int32(token_count), contexts[1:, 1:])
        logits = np.asarray(function(contexts[1:, 0], earlier), np.float64)
        if logits.shape != (shape := (context_count - 1, prior.weights.shape[1])):
            raise InputError(f"the function returned logits of shape {logits.shape}, not {shape}")
        peaks = np.maximum.reduceat(logits, language.factor_starts, axis=1)
        if not np.isfinite(peaks).all():
            raise InputError("the logits of each factor need a finite maximum, and no NaN")
        weights = normalize_factors(language, np.exp(logits - peaks[:, language.column_factor]))
        weights = np.pad(weights, [(1, 0), (0, 0)])
        return replace(prior, contexts=contexts, weights=weights.astype(np.float32))

    @property
    def language(self) -> Language:
        """The language whose programs it weighs."""
        return self.base.language

    def fit(self, derivations: Sequence[Derivation]) -> "ContextPrior":
        """The prior fitted to solutions. This prior's own rows get the weight that is left over.

        Args:
            derivations: One for each solution, from `trace_derivation`.
        """
        corpus = Corpus.create(derivations, self.language, len(self.roles))
        found, offsets = FragmentCounts(), np.zeros_like(corpus.positions)
        if self.reuse:
            found, offsets = find_fragments(corpus)
        prior, indices = add_contexts(self, corpus, np.maximum(offsets, self.order))
        fitted = estimate_weights(self.language, corpus, indices, offsets, len(prior.contexts))
        weights = fitted + (1 - sum_factors(self.language, fitted)) * prior.weights
        found |= {each.tokens: each.uses for each in self.fragments if each.tokens not in found}
        return replace(prior, weights=weights.astype(np.float32))._with_fragments(found.items())

    def extend(self, machine: Machine) -> "ContextPrior":
        """The prior for a machine whose language has grown. New tokens get their share of `base`.

        Args:
            machine: Its tokens and roles are matched by name.
        """
        return self.from_json(self.to_json(), machine)

    def describe_contexts(self) -> list[str]:
        """The text of each context: its role, then its tokens in the order of reading."""
        names, texts = [*self.language.names, "(start)"], ["(any)"]
        for role, *earlier in self.contexts[1:].tolist():
            tokens = "; ".join(names[token] for token in reversed(earlier) if token >= 0)
            texts.append(": ".join(filter(None, [self.roles[role], tokens])))
        return texts

    def compute_code_length(self, derivation: Derivation) -> float:
        """-log2 of the probability of a run's choices.

        Args:
            derivation: From `trace_derivation`.
        """
        cells, menus, roles, tokens = Corpus.create(
            [derivation], self.language, len(self.roles)
        ).choices
        sets, rows = list_token_sets(self.base), cells * len(self.language.menus) + menus
        table = self._compute_probabilities(sets, self.automaton.find_contexts(tokens, roles))
        offsets = np.arange(len(sets.tokens)) - sets.starts[rows, None]
        is_chosen = (offsets >= 0) & (offsets < sets.counts[rows, None])
        is_chosen &= sets.tokens == tokens[:, None]
        with np.errstate(divide="ignore"):
            return float(-np.log2((table * is_chosen).sum(axis=1)).sum())

    @cached_property
    def automaton(self) -> Automaton:
        """The map from a run's choices to its contexts."""
        return compile_automaton(self.contexts, self.language.tokens, len(self.roles))

    @cached_property
    def total_weights(self) -> NDArray[np.float64]:
        """[context, column]: `weights` with the backoff added. The rest of a row goes to `base`."""
        totals = self.weights.astype(np.float64)
        rests = np.maximum(1 - sum_factors(self.language, totals), 0)
        lengths = count_tokens(self.contexts)
        for length in range(lengths.max() + 1):
            rows = 1 + np.flatnonzero(lengths[1:] == length)
            totals[rows] += rests[rows] * totals[self.automaton.parents[rows]]
        return totals

    @cached_property
    def ranked_tokens(self) -> ContextTable:
        """The table that a search reads."""
        return self._create_table(list_token_sets(self.base), rank_set_entries)

    def create_sampling_table(self, uses_menus: bool = True) -> ContextTable:
        """The table that random draws read.

        Args:
            uses_menus: If false, it has one row per cell, with all the tokens that are legal there.
        """
        return self._create_table(list_token_sets(self.base, uses_menus), accumulate_set_entries)

    def _create_table(self, sets: TokenSets, create_entries: Callable[..., Any]) -> ContextTable:
        entries = create_entries(sets, self._compute_probabilities(sets, slice(None)))
        return ContextTable.create(self.language, self.automaton, sets, entries, self.capacity)

    def _compute_probabilities(self, sets: TokenSets, contexts: Any) -> NDArray[np.float64]:
        """[context, entry]"""
        weights = np.pad(self.total_weights[contexts], [(0, 1), (0, 0)])
        table = sets.compute_probabilities(self.language, weights)
        # The last row has no weights, and so is the base.
        return (1 - self.base_share) * table[:-1] + self.base_share * table[-1]

    def _with_fragments(self, counts: Any) -> "ContextPrior":
        names = self.language.names
        fragments = (
            Fragment("; ".join(names[token] for token in tokens), tuple(tokens), uses)
            for tokens, uses in counts
        )
        return replace(self, fragments=tuple(fragments))

    def to_json(self) -> dict[str, Any]:
        """The prior as plain data."""
        settings = {name: getattr(self, name) for name in context_file.SETTINGS}
        fragments = [(each.tokens, each.uses) for each in self.fragments]
        model = context_file.Model(self.contexts, self.weights, fragments)
        body = context_file.encode_model(
            model, context_file.Names.create(self.language, self.roles)
        )
        return {"prior_type": "context", **settings, "base": self.base.to_json(), **body}

    @classmethod
    def from_json(cls, stored: dict[str, Any], machine: Machine) -> "ContextPrior":
        """The inverse of `to_json`.

        Args:
            stored: The plain data. Tokens and roles are matched by name, and contexts with one
                that the machine lacks are left out.
            machine: The machine whose language it is for.
        """
        settings = {name: stored[name] for name in context_file.SETTINGS}
        prior = cls.uniform(machine, base=Prior.from_json(stored["base"], machine), **settings)
        require_between("the number of contexts", len(stored["contexts"]), 1, prior.capacity)
        model = context_file.decode_model(
            stored, context_file.Names.create(prior.language, prior.roles)
        )
        if (sum_factors(prior.language, model.weights) > 1.001).any():
            raise InputError("the weights of a context add up to more than 1")
        prior = replace(prior, contexts=model.contexts, weights=model.weights)
        return prior._with_fragments(model.fragments)

    def save(self, path: str | PathLike[str], base: str | PathLike[str] | None = None) -> None:
        """Write versioned JSON. A failed write leaves the previous file as it was.

        Args:
            path: The file to write.
            base: The file that this prior was learned from. What it holds on tokens, roles and
                cells that this machine lacks is carried over.
        """
        body = self.to_json()
        if base is not None:
            with context_file.open_prior(base, self.language) as stored:
                context_file.carry_over(stored, body)
        storage.save(path, "prior", self.language, body)

    @classmethod
    def load(cls, path: str | PathLike[str], machine: Machine) -> "ContextPrior":
        """Read what `save` wrote.

        Args:
            path: The file to read.
            machine: The machine whose language it is for.
        """
        with context_file.open_prior(path, Prior.uniform(machine).language) as stored:
            if "prior_type" not in stored:
                raise InputError("an address prior: read it with jaxals.load_prior")
            return cls.from_json(stored, machine)

    def _repr_png_(self) -> bytes:
        from jaxals.figures import png
        from jaxals.priors.plot import prior

        return png(prior(self))


def add_contexts(
    prior: ContextPrior, corpus: Corpus, lengths: NDArray[np.intp]
) -> tuple[ContextPrior, NDArray[np.intp]]:
    """The same distribution, with rows for a corpus while there is room, the most used first.

    `lengths` holds the most earlier tokens at each choice. Also returns the rows [level, choice],
    or -1.
    """
    added, indices = list_corpus_contexts(corpus, lengths, prior.language.tokens, len(prior.roles))
    contexts, rows = merge_contexts(prior.contexts, added, prior.capacity)
    weights = np.pad(prior.weights, [(0, len(contexts) - len(prior.contexts)), (0, 0)])
    indices = np.where((indices >= 0) & (rows[indices] < prior.capacity), rows[indices], -1)
    return replace(prior, contexts=contexts, weights=weights), indices


def _list_all_contexts(role_count: int, token_count: int, order: int) -> Contexts:
    """The empty context, then those with `order` tokens or with the start of the run."""
    blocks = [np.full((1, 1 + order), -1, np.int32)]
    for length in range(order + 1):
        grid = np.indices((role_count, *[token_count] * length)).reshape(1 + length, -1).T
        block = np.full((len(grid), 2 + order), -1, np.int32)
        block[:, : 1 + length], block[:, 1 + length] = grid, token_count
        blocks.append(block[:, :-1])
    return np.concatenate(blocks)
