"""Adapt: make one program more probable."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxals.engine import tuning
from jaxals.engine.executors import jit_on
from jaxals.engine.tracing import trace_derivation
from jaxals.errors import InputError
from jaxals.language import Language
from jaxals.machine import MAX_STEPS, Machine, Task
from jaxals.priors.address import FLOOR, Prior, require_prior
from jaxals.priors.context import MAX_ORDER, ContextPrior, add_contexts
from jaxals.priors.derivation import Corpus, Derivation
from jaxals.priors.interface import AnyPrior


def require_rates(gamma: ArrayLike, share: ArrayLike, prior: object) -> None:
    """Refuse learning rates that are out of range. Traced values cannot be checked."""
    if _is_known(gamma) and not 0 < np.asarray(gamma) < 1:
        raise InputError(f"gamma must be more than 0 and less than 1, not {gamma}")
    if _is_known(share) and not 0 <= np.asarray(share) <= 1:
        raise InputError(f"share must be from 0 to 1, not {share}")
    if isinstance(prior, ContextPrior) and not (_is_known(gamma) and _is_known(share)):
        raise InputError("a context prior cannot be adapted under jit: it adds rows on the host")
    if isinstance(prior, ContextPrior) and share:
        raise InputError("share is for address priors: a context prior has no rows by address")


def adapt[P: (Prior, ContextPrior)](
    prior: P, program: ArrayLike | Derivation, gamma: ArrayLike, share: ArrayLike = 0.0
) -> P:
    """Move each row that `program` uses a fraction `gamma` of the way to its choice.

    It is pure and jitted. For an address prior it also works under `jit`, `vmap` and `scan`.

    Args:
        prior: The prior before the change.
        program: One token or `OPEN` per cell, or a `Derivation`. A context prior needs the latter.
        gamma: The learning rate, between 0 and 1.
        share: Every cell's rows first move by `share * gamma` toward the frequencies of the choices
            in the whole program, so that what worked at one address is tried at the others. A
            context prior has no rows by address, and takes no `share`.
    """
    require_rates(gamma, share, prior)
    if isinstance(prior, ContextPrior):
        return _adapt_contexts(prior, program, gamma)
    require_prior(prior)
    if isinstance(program, Derivation):
        program = Corpus.create([program], prior.language).choices.to_program(prior.language)
    tokens = prior.language.validate_program(program)
    if all(map(_is_known, (prior.probabilities, tokens, gamma, share))):
        return _adapt_addresses(prior, tokens, gamma, share)
    return Prior(
        _update_rows_jitted(prior.language, prior.probabilities, tokens, gamma, share),
        prior.language,
    )


def adapt_to_run(
    machine: Machine, task: Task, program: NDArray[np.int32], prior: AnyPrior, *rates: float
) -> AnyPrior:
    """`adapt` for checked rates, and a program whose run reads every cell that it fills."""
    if isinstance(prior, Prior):
        return _adapt_addresses(prior, program, *rates)
    return _adapt_contexts(prior, trace_derivation(machine, task, program, MAX_STEPS), rates[0])


def _is_known(value: object) -> bool:
    return not isinstance(value, jax.core.Tracer)


def _jit_on_host(function: Callable[..., Any], *statics: Any) -> Callable[..., Any]:
    """The CPU has a low latency, and rounds alike on all hosts."""
    return jit_on(tuning.get_host() or tuning.get_devices()[0], function, *statics)


def _adapt_contexts(prior: ContextPrior, derivation: Any, gamma: ArrayLike) -> ContextPrior:
    corpus = Corpus.create([derivation], prior.language, len(prior.roles))
    prior, _ = add_contexts(prior, corpus, np.full(len(corpus.positions), prior.order))
    _, _, roles, tokens = corpus.choices
    # A choice passes through its longest context and all the shorter ones. The rest is padding.
    rows = np.full((MAX_ORDER + 2, prior.language.cells), prior.capacity, np.int32)
    contexts = prior.automaton.find_contexts(tokens, roles)
    for level in rows:
        level[: len(tokens)] = np.where(contexts < 0, prior.capacity, contexts)
        contexts = np.where(contexts < 0, -1, prior.automaton.parents[contexts])
    weights = _jit_on_host(_update_weights, prior.language)(
        np.pad(prior.weights, [(0, prior.capacity - len(prior.weights)), (0, 0)]),
        rows,
        np.pad(tokens, (0, prior.language.cells - len(tokens))),
        np.asarray(gamma, np.float32),
    )
    return replace(prior, weights=np.asarray(weights)[: len(prior.weights)].copy())


def _update_weights(
    language: Language, weights: Array, rows: Array, tokens: Array, gamma: Array
) -> Array:
    entries = rows[..., None], jnp.asarray(language.token_columns)[tokens][None]
    counts = jnp.zeros_like(weights).at[entries].add(1, mode="drop", wrap_negative_indices=False)
    return _move_toward(language, weights, counts, gamma)


def _move_toward(language: Language, rows: Array, counts: Array, rate: Array) -> Array:
    """Each factor that has counts moves toward their frequencies."""
    sums = [counts[:, factor].sum(axis=1) for factor in language.columns.values()]
    totals = jnp.stack(sums, axis=1)[:, language.column_factor]
    return jnp.where(totals > 0, (1 - rate) * rows + rate * counts / jnp.maximum(totals, 1), rows)


def _adapt_addresses(prior: Prior, program: ArrayLike, gamma: ArrayLike, share: ArrayLike) -> Prior:
    update = _jit_on_host(_update_rows, prior.language)
    rates = np.asarray(gamma, np.float32), np.asarray(share, np.float32)
    return Prior(
        np.asarray(update(np.asarray(prior.probabilities), program, *rates)), prior.language
    )


def _update_rows(
    language: Language, rows: Array, program: Array, gamma: Array, share: Array
) -> Array:
    gamma, share = jnp.asarray(gamma, jnp.float32), jnp.asarray(share, jnp.float32)
    picked = jnp.where(program[:, None] >= 0, jnp.asarray(language.token_columns)[program], -1)
    columns = np.arange(len(language.column_factor), dtype=np.int32)
    chosen = (picked[:, language.column_factor] == columns[None]).astype(jnp.float32)
    all_cells = jnp.where(language.allowed, chosen.sum(axis=0, keepdims=True), 0)
    rows = _move_toward(language, rows, all_cells, share * gamma)
    rows = _move_toward(language, rows, chosen, gamma)
    return jnp.where(language.allowed, jnp.maximum(rows, FLOOR), 0)


_update_rows_jitted = jax.jit(_update_rows, static_argnums=0)
