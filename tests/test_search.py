import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxals
from jaxals.engine import executors
from jaxals.engine.policies import scale_budget, split_budget
from jaxals.machines import Maze, MazeMachine
from jaxals.priors.tables import FRACTION_BITS
from tests.mazes import list_matrices, random_maze, skewed_prior
from tests.reference import maze as reference
from tests.reference.search import run_levin_search

SEVEN = Maze.example("seven-goals")
SEEDS = st.integers(0, 10**6)


def summarize_result(result):
    return result.status, result.text, result.kt, result.phase, result.search_steps, result.programs


@pytest.mark.parametrize(
    ("name", "kt", "steps"),
    [("small", 22.8269, 14), ("medium", 30.7517, 42), ("large", 35.9888, 33)],
)
def test_least_kt_matches_the_c_baseline(name, kt, steps):
    result = jaxals.search(MazeMachine(), Maze.example(name).task())
    assert (round(result.kt, 4), result.steps, result.phase) == (kt, steps, np.ceil(kt))


def test_seven_goals_alone_and_as_a_batch():
    alone = [jaxals.search(MazeMachine(), task) for task in SEVEN.tasks()]
    expected = [7.9248, 12.0947, 15.2647, 18.6570, 20.9651, 26.1895, 28.7744]
    assert [round(result.kt, 4) for result in alone] == expected
    together = jaxals.search_many(MazeMachine(), SEVEN.tasks())
    assert list(map(summarize_result, together)) == list(map(summarize_result, alone))


@pytest.mark.usefixtures("schedule")
@pytest.mark.parametrize("bound", [False, True])
@given(seed=SEEDS, skewed=st.booleans())
def test_search_equals_brute_force(bound, seed, skewed):
    machine, (text, maze) = MazeMachine(5, bound), random_maze(seed)
    prior = skewed_prior(machine, seed) if skewed else jaxals.Prior.uniform(machine)
    expected = run_levin_search(
        reference.create_runner(text, 5, matrices=list_matrices(prior)), 5, max_phase=17
    )
    result = jaxals.search(machine, maze.task(), prior, max_phase=17)
    assert result.solved == (expected is not None)
    if expected:
        assert {c: t for c, t in enumerate(result.program.tolist()) if t >= 0} == expected.program
        assert result.kt == pytest.approx(expected.kt, abs=1e-6)
        assert (result.steps, result.phase) == (expected.steps, expected.phase)
    if expected and not bound:
        # Budgets round up by a few parts in a million, which now and then buys one more step.
        assert result.search_steps == pytest.approx(expected.search_steps, rel=1e-3)
        assert result.programs == pytest.approx(expected.programs, rel=1e-3)


@pytest.mark.usefixtures("schedule")
def test_search_steps_follow_the_documented_rule_exactly():
    expected = run_levin_search(
        reference.create_runner(SEVEN.draw(), 16, goal="4"), 16, max_phase=19
    )
    result = jaxals.search(MazeMachine(bound=False), SEVEN.task(4))
    assert (result.search_steps, result.programs) == (expected.search_steps, expected.programs)


def test_the_schedule_fixture_selects_its_executors(schedule, monkeypatch):
    def record_executor(executor, *arguments):
        used.add(executor)
        return run(executor, *arguments)

    used, run = set(), executors.Executor.run
    monkeypatch.setattr(executors.Executor, "run", record_executor)
    assert jaxals.search(MazeMachine(5), SEVEN.task(7), max_phase=20).status == "limit"
    assert (len(used) > 1) == schedule.endswith("wide")
    has_depth_first = any(isinstance(each, executors.DepthFirstExecutor) for each in used)
    assert has_depth_first == schedule.startswith("depth-first")


@pytest.mark.parametrize("batch_size", [1, 37, 3000])
def test_the_batch_size_changes_nothing(batch_size):
    task = SEVEN.task(5 if batch_size == 1 else 7)
    result = jaxals.search(MazeMachine(), task, batch_size=batch_size)
    assert summarize_result(result) == summarize_result(jaxals.search(MazeMachine(), task))


def test_x64_changes_nothing():
    expected = summarize_result(jaxals.search(MazeMachine(), SEVEN.task(7)))
    with jax.enable_x64(True):
        assert summarize_result(jaxals.search(MazeMachine(), SEVEN.task(7))) == expected


def test_exhaustion_is_proved_despite_loops():
    results = [jaxals.search(MazeMachine(3), SEVEN.task(7), batch_size=b) for b in (None, 5)]
    assert results[0].status == "exhausted"
    assert summarize_result(results[0]) == summarize_result(results[1])
    programs = jaxals.all_programs(MazeMachine(3), 3)
    assert not jaxals.evaluate(MazeMachine(3), SEVEN.task(7), programs).solved.any()


def test_a_phase_limit_says_what_is_ruled_out():
    result = jaxals.search(MazeMachine(), SEVEN.task(5), max_phase=20)
    assert (result.status, result.ruled_out, result.program) == ("limit", 20, None)
    assert jaxals.search(MazeMachine(), SEVEN.task(5), max_phase=21).solved


def test_a_step_limit_excludes_slower_programs():
    uncapped = jaxals.search(MazeMachine(), SEVEN.task(5))
    capped = jaxals.search(MazeMachine(), SEVEN.task(5), max_steps=uncapped.steps - 1, max_phase=30)
    assert not capped.solved or (capped.steps < uncapped.steps and capped.kt >= uncapped.kt)
    assert (
        jaxals.search(MazeMachine(), SEVEN.task(5), max_steps=uncapped.steps).text == uncapped.text
    )


def test_budgets_are_never_short_and_hardly_long():
    log_budgets = np.random.default_rng(0).integers(
        -3 << FRACTION_BITS, 29 << FRACTION_BITS, 100_000, np.int32
    )
    log_budgets[:29] = np.arange(29) << FRACTION_BITS
    exact = 2.0 ** (log_budgets / 2**FRACTION_BITS) / [[1], [2], [4]]
    budgets = split_budget(jnp.asarray(-log_budgets), jnp.int32(0))
    found = np.asarray([scale_budget(budgets, halvings) for halvings in range(3)])
    assert (np.floor(exact) <= found).all()
    assert (found <= exact * (1 + 3e-6)).all()


@pytest.mark.parametrize(
    "setting", [{"max_phase": 0}, {"max_steps": 2**31}, {"batch_size": 10**9}, {"time_limit": 0}]
)
def test_settings_out_of_range_are_refused(setting):
    with pytest.raises(jaxals.InputError, match="must be"):
        jaxals.search(MazeMachine(), SEVEN.task(1), **setting)
