"""A search without a proved solution says which limit ended it."""

import numpy as np
import pytest

import jaxals
from experiments.list_grammar import create_list_grammar, create_unsolvable_task
from jaxals.machines import ControllerMachine, Maze, MazeMachine
from jaxals.machines.controller_file import parse_woods
from tests.digit_sum import DigitSum

# A winding corridor of 18 fields, each of which looks different.
CORRIDOR = """\
OOOOOOOOOOOO
OFOOOOO**OOO
O*OOOO*OO*OO
OO*OO*OOOOOO
O*OOOO*OOOOO
O*OOOOO*OOOO
O*OOO*O*OOOO
OO***O*OOOOO
OOOOOOOOOOOO
"""
BOTH_SCHEDULES = pytest.mark.parametrize("batch_size", [None, 32])


@BOTH_SCHEDULES
def test_exhausted_names_the_length(batch_size):
    result = jaxals.search(DigitSum(), np.int32(7), batch_size=batch_size)
    assert (result.status, result.limits) == ("exhausted", ("length",))
    assert "step cap" not in result.message


@BOTH_SCHEDULES
def test_exhausted_names_the_step_cap(batch_size):
    result = jaxals.search(DigitSum(), np.int32(3), max_steps=1, batch_size=batch_size)
    assert (result.status, result.limits) == ("exhausted", ("max_steps",))
    assert "max_steps" in result.message


@BOTH_SCHEDULES
def test_exhausted_names_a_step_cap_below_the_lower_bound(batch_size):
    task = Maze.example("seven-goals").task(7)
    result = jaxals.search(MazeMachine(), task, max_steps=2, batch_size=batch_size)
    assert (result.status, result.limits) == ("exhausted", ("max_steps",))


def test_limit_names_the_phase_or_the_time():
    task = Maze.example("seven-goals").task(7)
    by_phase = jaxals.search(MazeMachine(), task, max_phase=12)
    assert (by_phase.status, by_phase.limits, by_phase.ruled_out) == ("limit", ("max_phase",), 12)
    assert "max_phase" in by_phase.message
    by_time = jaxals.search(MazeMachine(), task, time_limit=1e-9)
    assert (by_time.status, by_time.limits) == ("limit", ("time",))
    assert "time limit" in by_time.message


def test_a_solution_in_hand_at_a_time_limit_is_feasible(monkeypatch, tmp_path):
    from tests.slices import shorten_slices

    shorten_slices(monkeypatch, quota_factor=8)
    machine, task = MazeMachine(), Maze.example("seven-goals").task(7)
    settings = {"time_limit": 1e-9, "checkpoint": tmp_path / "c", "max_phase": 30}
    while (result := jaxals.search(machine, task, **settings)).status == "limit":
        assert result.program is None
    assert (result.status, result.solved, result.limits) == ("feasible", False, ("time",))
    assert jaxals.evaluate(machine, task, result.program).steps == result.steps
    assert result.ruled_out < result.kt
    assert "not proved least" in result.message


def test_the_default_limit_solves_a_long_corridor():
    world = parse_woods(CORRIDOR)
    machine = ControllerMachine.of(world, memory=1)
    result = jaxals.search(machine, machine.task(world))
    assert (result.status, result.steps) == ("solved", sum(range(19)))


def test_the_default_limit_ends_a_hopeless_search(monkeypatch):
    monkeypatch.setattr("jaxals.solvers.levin.MIN_PROGRAMS", 10**5)
    monkeypatch.setattr(MazeMachine, "phase_limit", lambda self, task: 8)
    result = jaxals.search(MazeMachine(), Maze.example("seven-goals").task(7))
    assert (result.status, result.limits) == ("limit", ("max_phase",))
    assert 10**5 <= result.programs < 10**6


def test_a_time_limit_holds_for_slow_instructions():
    """The last node of each tree runs it on every example, which takes about a millisecond."""
    grammar = create_list_grammar()
    task = create_unsolvable_task(grammar, seed=0, example_count=2000)
    improvement = jaxals.improve(grammar, task, max_steps=64, time_limit=0.5)
    assert 0.5 <= improvement.seconds < 1.5
    assert jaxals.learn(grammar, [task], gamma=0.1, time_limit=0.5).seconds < 1.5
