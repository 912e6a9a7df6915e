"""A context prior from its stored form, and every solution of a task by brute force."""

import itertools
import math

import jax
import numpy as np

import jaxals
from jaxals import OPEN, Status


def create_model(prior):
    """`get_probabilities(earlier, role, cell, menu)`, computed from the prior's JSON alone."""
    stored, language = prior.to_json(), prior.language
    start, columns = len(stored["tokens"]), [tuple(each) for each in stored["columns"]]
    rows = {
        tuple(context): {columns[n]: weight for n, weight in itertools.batched(weights, 2)}
        for context, weights in zip(stored["contexts"], stored["weights"], strict=True)
    }
    choices = [
        [(f.name, f.labels[n]) for f, n in zip(language.factors, row, strict=True) if n >= 0]
        for row in language.choices.tolist()
    ]

    def weigh_tokens(matching_rows, cell, menu):
        odds = {}
        for name, factor in stored["base"]["factors"].items():
            base = dict(zip(factor["values"], factor["rows"][cell], strict=True))
            values = {value: p / sum(base.values()) for value, p in base.items()}
            for row in matching_rows:
                rest = max(1 - sum(w for (own, _), w in row.items() if own == name), 1e-30)
                values = {v: row.get((name, v), 0) + rest * p for v, p in values.items()}
            total = sum(p for value, p in values.items() if base[value])
            odds |= {(name, value): p / total for value, p in values.items() if base[value]}
        tokens = {
            token: math.prod(odds[each] for each in choices[token])
            for token in np.flatnonzero(language.menus[menu]).tolist()
            if all(each in odds for each in choices[token])
        }
        total = sum(tokens.values())
        return {token: p / total for token, p in tokens.items()}

    def get_probabilities(earlier, role, cell, menu):
        history = [*reversed(earlier), start]
        keys = [(-1,), *((role, *history[:n]) for n in range(len(history) + 1))]
        learned = weigh_tokens([rows[key] for key in keys if key in rows], cell, menu)
        share = stored["base_share"]
        return {
            token: (1 - share) * learned[token] + share * p
            for token, p in weigh_tokens([], cell, menu).items()
        }

    return get_probabilities


def get_tree_role(arities, earlier):
    """0 for the root, and then one role for each argument of each token."""
    waiting = [0]
    for token in earlier:
        first = 1 + sum(arities[:token])
        waiting[-1:] = reversed(range(first, first + arities[token]))
    return waiting[-1]


def list_solutions(machine, task, prior, max_kt):
    """(Kt, tokens, steps) of each solution up to `max_kt`, in order. Every run starts afresh."""
    get_probabilities, arities = create_model(prior), machine.list_arities()
    waiting, solutions = [([OPEN] * machine.language.cells, [], 0.0)], []
    while waiting:
        programs = np.array([each[0] for each in waiting], np.int32)
        outcomes = _evaluate_in_blocks(machine, task, programs, int(2**max_kt))
        children = []
        for (program, earlier, bits), *outcome in zip(waiting, *outcomes, strict=True):
            status, steps, cell, menu, role = outcome
            if status == Status.SOLVED and bits + math.log2(steps) <= max_kt:
                solutions.append((bits + math.log2(steps), program, steps))
            if status != Status.INCOMPLETE:
                continue
            role = get_tree_role(arities, earlier) if arities else role
            for token, probability in get_probabilities(earlier, role, cell, menu).items():
                if (total := bits - math.log2(probability)) + math.log2(steps + 1) <= max_kt:
                    child = [*program[:cell], token, *program[cell + 1 :]]
                    children.append((child, [*earlier, token], total))
        waiting = children
    return sorted(solutions)


def _evaluate_in_blocks(machine, task, programs, max_steps, block_size=512):
    columns = []
    for start in range(0, len(programs), block_size):
        block = programs[start : start + block_size]
        outcomes = jaxals.evaluate(
            machine, task, np.resize(block, (block_size, block.shape[1])), max_steps
        )
        fields = [jax.vmap(getattr(machine, name))(outcomes.state) for name in _STATE_METHODS]
        columns.append(np.array([outcomes.status, outcomes.steps, *fields])[:, : len(block)])
    return np.hstack(columns).tolist()


_STATE_METHODS = "cell", "menu", "role"
