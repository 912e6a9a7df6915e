"""Screening tokens in blocks changes no result of an `examples` search."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxals
from jaxals import Prior
from jaxals.engine.blocks import BlockShape
from jaxals.engine.kernel import KernelConfig
from jaxals.engine.rules import trace_rules
from jaxals.machines import Examples, ExamplesMachine
from jaxals.machines.examples.arithmetic import OPERATOR_NAMES, apply_operators
from jaxals.tasks import convert_task
from tests.reference import examples as reference
from tests.test_examples import generate_program

EDGE_VALUES = [0, 1, -1, 2, 3, 7, -7, 33, 1000, 1001, 2**31 - 1, -(2**31), 0x12345678]


def summarize(result):
    solutions = [(each.text, each.kt, each.steps) for each in result.solutions]
    counts = result.phase, result.search_steps, result.programs
    return result.status, result.limits, solutions, counts


class UnscreenedMachine(ExamplesMachine):
    """A subclass has no `screen_tokens`."""

    def max_steps(self, task):
        """Machines with equal traces share compiled code, so this one's differs."""
        return jnp.minimum(super().max_steps(task), 2**30)


def compare_searches(machine, *arguments, **options):
    """Search with and without screening, and return the result."""
    result = jaxals.search(machine, *arguments, **options)
    expected = jaxals.search(UnscreenedMachine(machine.max_length), *arguments, **options)
    assert summarize(result) == summarize(expected)
    return result


def create_random_task(rng, input_count):
    texts = generate_program(rng, input_count, rng.integers(2, 6))
    values = EDGE_VALUES if rng.random() < 0.5 else range(-3, 12)
    rows = {tuple(row) for row in rng.choice(values, (rng.integers(2, 9), input_count)).tolist()}
    return Examples.of((*row, reference.compute_output(texts, row) or 0) for row in rows).task()


@pytest.mark.parametrize("seed", range(16))
def test_random_tasks_priors_and_limits(seed):
    rng, machine = np.random.default_rng(seed), ExamplesMachine()
    task, prior = create_random_task(rng, 1 + seed % 4), None
    if seed % 3:
        factors = machine.language.factors
        weights = {each.name: rng.random(len(each.values)) ** 3 + 0.01 for each in factors}
        weights["instruction"][-1] += seed % 2 * 2  # loops
        prior = Prior.from_rows(machine, weights)
    options = [{}, {"max_steps": 40}, {"top_k": 20}][seed // 4 % 3]
    assert compare_searches(machine, task, prior, max_phase=26, **options).programs > 100


def test_exhaustion_reaches_the_end_of_the_table():
    """The table ends with the loop bodies of four inputs in the last cell."""
    task = Examples.of([(3, 1, 4, 2, 59265), (2, 7, 1, 8, -28183), (1, 6, 1, 8, 3399)]).task()
    result = compare_searches(ExamplesMachine(2), task, max_phase=60)
    assert (result.status, result.limits) == ("exhausted", ("length",))


def test_vector_operators_on_edge_values():
    values = [*EDGE_VALUES, -2, 46341, 2**31 - 2, 1 - 2**31]
    cases = [*itertools.product(reference.OPERATORS, values, values)]
    columns = np.array([(OPERATOR_NAMES.index(name), *pair) for name, *pair in cases], np.int32).T
    expected = [reference.to_int32(reference.OPERATORS[name](*pair)) for name, *pair in cases]
    assert jax.jit(apply_operators)(*columns).tolist() == expected


def test_a_subclass_is_not_screened():
    task = convert_task(Examples.of([(1, 2), (3, 4)]).task())
    configs = [
        KernelConfig(trace_rules(machine, task), counts_phases=True)
        for machine in (ExamplesMachine(), UnscreenedMachine())
    ]
    assert [BlockShape.choose(config).screening == "tokens" for config in configs] == [True, False]
    assert configs[0] != configs[1]
