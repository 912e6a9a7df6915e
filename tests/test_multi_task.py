import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxals
from jaxals import FAILED, RUNNING, SOLVED
from jaxals.machines import MazeMachine
from jaxals.machines.sequence.machine import SequenceMachine
from jaxals.machines.sequence.task import SequenceTask
from jaxals.solvers.output_trie import NO_NODE, ROOT, OutputTrie, TrieTables
from tests.reference.sequence import compute_terms
from tests.slices import interrupt_after, shorten_slices

NAMES, CELLS, MAX_OUTPUTS = ("increment", "double", "print", "restart"), 6, 4


class PrinterState(NamedTuple):
    address: jax.Array
    value: jax.Array
    output_count: jax.Array


class Printer(jaxals.OutputMachine):
    """It reads cells between outputs, so a run forks after it has solved a shorter task."""

    language = jaxals.Language("printer", NAMES, CELLS)

    def reset(self, task):
        return PrinterState(0, 0, 0)

    def cell(self, state):
        return state.address

    def advance(self, state, token, inputs):
        adds, doubles, emits = ((token == index).astype(jnp.int32) for index in range(3))
        value = (state.value + adds << doubles) % 16
        address = jnp.where(token == 3, 0, state.address + 1)
        return PrinterState(address, value, state.output_count + emits), RUNNING, 1

    def get_output(self, state):
        return state.output_count, (state.value.astype(jnp.uint32),)

    def step(self, state, token, task):
        outputs, count = task
        after, _, cost = self.advance(state, token, None)
        is_wrong = (token == 2) & (after.value != outputs[state.output_count])
        status = jnp.where(after.output_count == count, SOLVED, RUNNING)
        return after, jnp.where(is_wrong, FAILED, status), cost

    def split_tasks(self, tasks):
        return create_expected([outputs[:count] for outputs, count in tasks])


def create_expected(lists, min_counts=None):
    words = np.concatenate(lists).astype(np.uint32)[:, None]
    return jaxals.ExpectedOutputs(None, words, np.cumsum([0, *map(len, lists)]), min_counts)


def create_task(outputs):
    return np.pad(np.array(outputs, np.int32), (0, MAX_OUTPUTS - len(outputs))), len(outputs)


def find_least_programs():
    """Brute force: the least (Kt, tokens) for each list of outputs."""
    least = {}
    for program in itertools.product(range(len(NAMES)), repeat=CELLS):
        address, value, outputs, size = 0, 0, (), 0
        for steps in range(1, 40):
            if address == CELLS or len(outputs) == MAX_OUTPUTS:
                break
            name, size = NAMES[program[address]], max(size, address + 1)
            value = {"increment": value + 1, "double": 2 * value}.get(name, value) % 16
            address = 0 if name == "restart" else address + 1
            if name == "print":
                outputs += (value,)
                entry = round(2 * size + math.log2(steps), 6), program[:size]
                least[outputs] = min(least.get(outputs, entry), entry)
    return least


LEAST = find_least_programs()
IMPOSSIBLE = (15, 14, 13, 12)
OUTPUT_LISTS = [*LEAST, IMPOSSIBLE, (1, 2)]
TASKS = [*map(create_task, OUTPUT_LISTS)]


def list_answers(results):
    return [
        each.solved and (round(each.kt, 6), tuple(each.program[each.program >= 0].tolist()))
        for each in results
    ]


def test_each_task_gets_its_least_program(schedule):
    results = jaxals.search_multi_task(Printer(), TASKS, max_steps=100)
    assert list_answers(results) == [LEAST.get(outputs, False) for outputs in OUTPUT_LISTS]
    assert results[-2].status == "exhausted"


def test_a_phase_limit_leaves_later_tasks_unsolved():
    results = jaxals.search_multi_task(Printer(), TASKS, max_phase=11)
    expected = [outputs in LEAST and LEAST[outputs][0] <= 11 for outputs in OUTPUT_LISTS]
    assert [each.solved for each in results] == expected
    assert {(each.phase, each.limits) for each in results if not each.solved} == {
        (11, ("max_phase",))
    }


def test_an_interrupted_search_resumes(monkeypatch, tmp_path):
    arguments = {"machine": Printer(), "tasks": TASKS, "max_steps": 100}
    expected = jaxals.search_multi_task(**arguments)
    shorten_slices(monkeypatch, quota_factor=1)
    arguments["checkpoint"] = tmp_path / "search.json"
    for _ in range(2):
        with pytest.raises(jaxals.Interrupted) as interruption:
            jaxals.search_multi_task(**arguments, progress=interrupt_after(12))
    assert 0 < sum(each.solved for each in interruption.value.result) < len(LEAST)
    resumed = jaxals.search_multi_task(**arguments)
    assert list_answers(resumed) == list_answers(expected)
    assert [each.search_steps for each in resumed[:-2]] == [
        each.search_steps for each in expected[:-2]
    ]
    with pytest.raises(jaxals.InputError, match="another task"):
        jaxals.search_multi_task(**arguments | {"tasks": TASKS[::-1]})


def test_sequences_get_the_answers_of_their_own_searches():
    machine = SequenceMachine(16)
    texts = "mul(x, x)", "loop(add(x, x), x, 1)", "loop(mul(x, x), x, 2)", "mod(x, 2)"
    lists = [compute_terms(text, count) for text in texts for count in (3, 6, 12)]
    # The first is wrong only past 64 bits, and the second only past the terms on the device.
    lists += [[*compute_terms(texts[2], 8), 7], [*range(150), 0]]
    tasks = [*map(SequenceTask.of, lists)]
    derivations = [
        jaxals.trace_derivation(machine, tasks[-1], machine.parse(each)) for each in texts
    ]
    prior = jaxals.ContextPrior.uniform(machine).fit(derivations)
    results = jaxals.search_multi_task(machine, tasks, prior, max_phase=24)
    assert [each.solved for each in results] == [True] * 12 + [False] * 2
    for result, task in zip(results[:12], tasks, strict=False):
        own = jaxals.search(machine, task, prior)
        assert (result.text, result.kt, result.steps) == (own.text, own.kt, own.steps)


def test_other_machines_and_empty_lists_are_refused():
    with pytest.raises(jaxals.InputError, match="OutputMachine"):
        jaxals.search_multi_task(MazeMachine(), TASKS)
    with pytest.raises(jaxals.InputError, match="at least one task"):
        jaxals.search_multi_task(Printer(), [])


find_child = jax.jit(TrieTables.find_child)


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=4), min_size=1, max_size=12))
def test_the_trie_agrees_with_prefix_comparison(lists):
    trie = OutputTrie(create_expected(lists, np.ones(len(lists), int)))
    values = np.arange(len(lists)) * 7 % 5
    maxima, counts = map(trie.expand_labels, (trie.reduce_maximum(values), trie.count_tasks()))
    pending = [([], ROOT)]
    for prefix, node in pending:
        below = [n for n, outputs in enumerate(lists) if outputs[: len(prefix)] == prefix]
        assert (node != NO_NODE, counts[node]) == (bool(below), len(below))
        if not below:
            continue
        assert maxima[node] == values[below].max()
        assert sorted(trie.list_matches(node, True)) == below * bool(prefix)
        assert sorted(trie.list_matches(node, False)) == [n for n in below if lists[n] == prefix]
        assert sorted(trie.list_earlier_matches(node)) == [
            n for n, outputs in enumerate(lists) if outputs == prefix[:-1][: len(outputs)]
        ]
        for output in range(3):
            child = find_child(trie.tables, np.uint32(node), np.uint32([output]))
            pending.append(([*prefix, output], int(child)))
