"""Screening tokens in blocks changes no result of an `examples` search."""

import itertools
import math

import jax
import numpy as np
import pytest

import jaxals
from jaxals import Prior
from jaxals.engine import blocks, executors, scheduler
from jaxals.machines import Examples, ExamplesMachine
from jaxals.machines.examples.arithmetic import OPERATOR_NAMES, apply_operators
from tests.reference import examples as reference
from tests.test_examples import generate_program

EDGE_VALUES = [0, 1, -1, 2, 3, 7, -7, 33, 1000, 1001, 2**31 - 1, -(2**31), 0x12345678]


def summarize(result):
    solutions = [(each.text, each.kt, each.steps) for each in result.solutions]
    counts = result.phase, result.search_steps, result.programs
    return result.status, result.limits, solutions, counts


@pytest.fixture
def compare_searches(monkeypatch):
    """Searches with blocks and on the narrow executor, which has none. Returns the result."""
    monkeypatch.setattr(executors.DepthFirstExecutor, "first_quota", 4)

    def search_twice(*arguments, **options):
        results = []
        for seconds in (0, math.inf):
            monkeypatch.setattr(scheduler, "_WARM_UP_SECONDS", seconds)
            results.append(jaxals.search(*arguments, **options))
        assert summarize(results[0]) == summarize(results[1])
        return results[0]

    return search_twice


def create_random_task(rng, input_count):
    texts = generate_program(rng, input_count, rng.integers(2, 6))
    values = EDGE_VALUES if rng.random() < 0.5 else range(-3, 12)
    rows = {tuple(row) for row in rng.choice(values, (rng.integers(2, 9), input_count)).tolist()}
    return Examples.of((*row, reference.compute_output(texts, row) or 0) for row in rows).task()


@pytest.mark.parametrize("seed", range(16))
def test_random_tasks_priors_and_limits(seed, compare_searches):
    rng, machine = np.random.default_rng(seed), ExamplesMachine()
    task, prior = create_random_task(rng, 1 + seed % 4), None
    if seed % 3:
        factors = machine.language.factors
        weights = {each.name: rng.random(len(each.values)) ** 3 + 0.01 for each in factors}
        weights["instruction"][-1] += seed % 2 * 2  # loops
        prior = Prior.from_rows(machine, weights)
    options = [{}, {"max_steps": 40}, {"top_k": 20}][seed // 4 % 3]
    assert compare_searches(machine, task, prior, max_phase=26, **options).programs > 100


def test_exhaustion_reaches_the_end_of_the_table(compare_searches, monkeypatch):
    """The table ends with the loop bodies of four inputs in the last cell."""
    traced_blocks, screen_block = [], blocks.BlockFamily._screen_block

    def record_block(*arguments):
        traced_blocks.append(screen_block(*arguments))
        return traced_blocks[-1]

    monkeypatch.setattr(blocks.BlockFamily, "_screen_block", record_block)
    task = Examples.of([(3, 1, 4, 2, 59265), (2, 7, 1, 8, -28183), (1, 6, 1, 8, 3399)]).task()
    task = task._replace(table=task.table[:3])  # No other test has compiled this shape.
    result = compare_searches(ExamplesMachine(2), task, max_phase=60)
    assert (result.status, result.limits) == ("exhausted", ("length",))
    assert traced_blocks


def test_vector_operators_on_edge_values():
    values = [*EDGE_VALUES, -2, 46341, 2**31 - 2, 1 - 2**31]
    cases = [*itertools.product(reference.OPERATORS, values, values)]
    columns = np.array([(OPERATOR_NAMES.index(name), *pair) for name, *pair in cases], np.int32).T
    expected = [reference.to_int32(reference.OPERATORS[name](*pair)) for name, *pair in cases]
    assert jax.jit(apply_operators)(*columns).tolist() == expected


def test_a_subclass_is_not_screened():
    assert type("Subclass", (ExamplesMachine,), {})().screen_tokens is None
