"""Search, top k and sampling under context priors, against brute force."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cache

import jax.numpy as jnp
import numpy as np
import pytest

import jaxals
from jaxals import ContextPrior
from jaxals.machines import Maze, MazeMachine
from tests.contexts import create_case, create_random_prior
from tests.reference import maze as maze_reference
from tests.reference.context import create_model, list_solutions
from tests.reference.search import run_levin_search
from tests.slices import interrupt_after, shorten_slices

NAMES = "maze", "turing", "ant", "controller", "examples", "weights"
SEVEN = Maze.example("seven-goals")


@cache
def create_problem(name, seed):
    """A random prior that favours known solutions, which keeps brute force small."""
    machine, task = create_case(name)
    known = jaxals.search(machine, task, top_k=4).solutions
    derivations = [jaxals.trace_derivation(machine, task, each.program) for each in known]
    return machine, task, create_random_prior(machine, seed, derivations)


def check_top_k(machine, task, prior, batch_size=None, count=4):
    result = jaxals.search(machine, task, prior, top_k=count, batch_size=batch_size)
    expected = list_solutions(machine, task, prior, result.solutions[-1].kt + 1e-3)
    assert len(result.solutions) == count
    by_tokens = {tuple(tokens): (kt, steps) for kt, tokens, steps in expected}
    for solution, (kt, *_) in zip(result.solutions, expected, strict=False):
        own_kt, steps = by_tokens.pop(tuple(solution.program))
        assert (solution.kt, own_kt, solution.steps) == pytest.approx((kt, kt, steps), abs=1e-4)
    best = jaxals.search(machine, task, prior, batch_size=batch_size)
    assert (best.text, best.kt) == (result.text, result.kt)
    bits = jaxals.code_length(machine, task, best.program, prior)
    assert bits + math.log2(best.steps) == pytest.approx(best.kt, abs=1e-4)
    return [each.text for each in result.solutions], result.search_steps, result.programs


@pytest.mark.parametrize("name", NAMES)
def test_search_and_top_k_equal_brute_force_in_both_schedules(name):
    for seed in range(1 if name in ("examples", "weights") else 2):
        problem = create_problem(name, seed)
        assert check_top_k(*problem) == check_top_k(*problem, batch_size=32)


@pytest.mark.usefixtures("schedule")
@pytest.mark.parametrize("name", ["maze", "ant"])
def test_every_executor_equals_brute_force(name):
    check_top_k(*create_problem(name, 2), count=8)


def test_search_steps_under_a_context_prior_follow_the_documented_rule():
    machine = MazeMachine(5, bound=False)
    prior = create_random_prior(machine, 3)
    model, run_maze = create_model(prior), maze_reference.create_runner(SEVEN.draw(), 5, goal="2")

    def run(program, budget):
        status, steps, *fork = run_maze(program, budget)
        choices = [fork[0], model([*program.values()], 0, fork[0], 0)] if fork else []
        return status, steps, *choices

    expected, result = run_levin_search(run, 5, 20), jaxals.search(machine, SEVEN.task(2), prior)
    assert (result.kt, result.search_steps) == pytest.approx(
        (expected.kt, expected.search_steps), rel=1e-4
    )


def test_an_unlearned_context_prior_is_its_base():
    machine, task = create_case("maze")
    base = jaxals.learn(machine, [SEVEN.task(2)], gamma=0.3).prior
    plain = jaxals.search(machine, task, base)
    result = jaxals.search(machine, task, ContextPrior.uniform(machine, base=base))
    assert (result.text, result.search_steps) == (plain.text, plain.search_steps)


@pytest.mark.parametrize(("name", "batch_size"), [("maze", None), ("ant", None), ("turing", 32)])
def test_sampling_draws_programs_with_their_probabilities(name, batch_size):
    machine, task, prior = create_problem(name, 0)
    runs = 20_000
    sampling = jaxals.sample(machine, task, prior, runs=runs, keep=runs, batch_size=batch_size)
    counts = Counter(tuple(each.program) for each in sampling.samples)
    stated = {tuple(each.program): each.probability for each in sampling.samples}
    expected = list_solutions(machine, task, prior, jaxals.search(machine, task, prior).kt + 3)
    assert len(expected) >= 3
    for kt, tokens, steps in expected:
        probability = steps / 2**kt
        assert abs(counts[tuple(tokens)] - runs * probability) < 4.5 * (runs * probability) ** 0.5
        assert stated[tuple(tokens)] == pytest.approx(probability, rel=1e-4)


def test_top_k_under_an_address_prior_is_in_the_order_of_the_guarantee():
    machine, task = create_case("maze")
    expected = list_solutions(machine, task, ContextPrior.uniform(machine), 15.5)
    expected.sort(key=lambda each: (round(each[0], 6), each[1]))
    result = jaxals.search(machine, task, top_k=len(expected))
    assert [each.program.tolist() for each in result.solutions] == [each[1] for each in expected]


def test_top_k_says_why_it_found_fewer(tmp_path):
    exhausted = jaxals.search(MazeMachine(2), SEVEN.task(1), top_k=1000)
    assert (exhausted.status, exhausted.limits) == ("solved", ("length",))
    everything = list_solutions(
        MazeMachine(2), SEVEN.task(1), ContextPrior.uniform(MazeMachine(2)), 16
    )
    assert len(exhausted.solutions) == len(everything) > 1
    limited = jaxals.search(MazeMachine(5), SEVEN.task(2), top_k=1000, max_phase=14)
    assert (limited.status, limited.limits) == ("solved", ("max_phase",))
    assert max(each.kt for each in limited.solutions) <= 14
    limited.save(tmp_path / "result.json")
    assert (
        jaxals.Result.load(tmp_path / "result.json", MazeMachine(5)).to_json() == limited.to_json()
    )
    with pytest.raises(jaxals.InputError, match="top_k"):
        jaxals.search(MazeMachine(5), SEVEN.task(2), top_k=0)


def test_top_k_under_a_context_prior_resumes_from_checkpoints(tmp_path, monkeypatch):
    machine, task, prior = create_problem("maze", 0)
    options = {"top_k": 3000, "checkpoint": tmp_path / "checkpoint.json"}
    expected = jaxals.search(machine, task, prior, top_k=3000)
    shorten_slices(monkeypatch)
    with pytest.raises(jaxals.Interrupted):
        jaxals.search(machine, task, prior, progress=interrupt_after(5), **options)
    with pytest.raises(jaxals.InputError, match="another top_k"):
        jaxals.search(machine, task, prior, **options | {"top_k": 2})
    with pytest.raises(jaxals.InputError, match="another prior"):
        jaxals.search(machine, task, create_problem("maze", 1)[2], **options)
    result = jaxals.search(machine, task, prior, **options)
    assert [each.text for each in result.solutions] == [each.text for each in expected.solutions]
    assert result.search_steps == expected.search_steps


@dataclass(frozen=True)
class EvenSum(jaxals.Machine):
    """The device accepts any digits with the given sum, and the host only even ones."""

    language = jaxals.Language("even sum", "0123", cells=6)

    def reset(self, task):
        return 0, 0

    def cell(self, state):
        return state[0]

    def step(self, state, token, task):
        total = state[1] + token
        return (state[0] + 1, total), jnp.where(total == task, jaxals.SOLVED, jaxals.RUNNING), 1

    def confirm(self, program, task):
        return not np.isin(program, [1, 3]).any()


def test_a_search_passes_over_solutions_that_the_host_rejects():
    assert jaxals.search(EvenSum(), 6).text == "2; 2; 2"
    assert jaxals.search(EvenSum(), 5).status == "exhausted"
    machine = jaxals.AllOf(EvenSum())
    assert jaxals.search(machine, machine.task([6, 6])).text == "2; 2; 2"


def test_census_sampling_and_hill_climbing_count_only_confirmed_solutions():
    # Three 2s, the last of which ends the run, with 0s before it and any digits after it.
    expected = sum(math.comb(length - 1, 2) * 4 ** (6 - length) for length in range(3, 7))
    assert jaxals.census(EvenSum(), 6, max_steps=6).solutions == expected
    sampling = jaxals.sample(EvenSum(), 6, runs=2000)
    assert (
        sampling.solutions
        == len(sampling.samples)
        == pytest.approx(2000 * expected / 4**6, rel=0.4)
    )
    climb = jaxals.hill_climb(EvenSum(), 6)
    assert climb.reached and EvenSum().confirm(climb.program, 6)


def test_blocks_of_children_change_nothing_under_a_context_prior(monkeypatch):
    machine, task, prior = create_problem("examples", 0)
    expected = jaxals.search(machine, task, prior, top_k=200, batch_size=32)
    shorten_slices(monkeypatch)
    result = jaxals.search(machine, task, prior, top_k=200)
    assert [each.text for each in result.solutions] == [each.text for each in expected.solutions]
    assert (result.search_steps, result.programs) == (expected.search_steps, expected.programs)


class Alternating(EvenSum):
    def role(self, state):
        return state[0] % 2

    def list_roles(self):
        return "even", "odd"


class Overflowing(Alternating):
    def role(self, state):
        return state[0]


class Labelled(EvenSum):
    role = "a setting of its own"


def test_a_machines_own_roles_select_rows_and_are_checked():
    def favour_two_when_odd(roles, earlier):
        return 9.0 * (np.arange(4)[None] == 2 * roles[:, None])

    prior = ContextPrior.from_function(Alternating(), favour_two_when_odd, order=0)
    assert jaxals.search(Alternating(), 4, prior).text == "0; 2; 0; 2"
    with pytest.raises(jaxals.MachineError, match="role returns 2"):
        jaxals.check_machine(Overflowing(), 6)
    assert jaxals.check_machine(Labelled(), 6).solved
