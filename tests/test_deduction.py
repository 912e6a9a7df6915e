"""`first=True`: trees far larger than the stored ones, checked against NumPy."""

import numpy as np
import pytest

import jaxals
from experiments import grammars as experiment
from jaxals.machines import Maze, MazeMachine
from jaxals.operators import BIT_VECTOR_OPERATORS
from tests.slices import interrupt_after

FUNCTIONS = {
    "bvnot": np.invert,
    "bvand": np.bitwise_and,
    "bvor": np.bitwise_or,
    "bvxor": np.bitwise_xor,
    "bvadd": np.add,
    "bvsub": np.subtract,
    "bvmul": np.multiply,
}
BINARY = [BIT_VECTOR_OPERATORS[name]("W", "W") for name in FUNCTIONS if name != "bvnot"]
IF_ODD = jaxals.Operator("if-odd", lambda c, a, b: (c & 1) * a + (~c & 1) * b)
GRAMMAR = jaxals.Grammar(
    {"W": (np.uint64, [*"xyz", BIT_VECTOR_OPERATORS["bvnot"]("W"), *BINARY, IF_ODD("W", "W", "W")])}
)
X, Y, Z = np.random.default_rng(0).integers(0, 2**64, (3, 200), np.uint64)
INPUTS = {"x": X, "y": Y, "z": Z}
TARGETS = {
    "inverses": (X * Y + Z) ^ ((X & Z) - Y * Y) + X,
    "product": (X * X + Y) * ((Z | X) - Y * Z) + Y,
    "and": (X * Y + Z) & (Z * Z - X) & (Y * Z ^ X),
    "or below an inverse": ~((X * Y + Z) | (Z * Z - X) | (Y * Z ^ X)),
    "conditionals": np.where(X & Y & 1, X * Z + Y, np.where(Z & 1, X * X - Z, Y * Y ^ X)),
}


def evaluate_text(text):
    stack = []
    for symbol in reversed(text.replace("(", "").replace(")", "").split()):
        if symbol == "if-odd":
            stack.append(np.where(stack.pop() & 1, stack.pop(), stack.pop()))
        elif function := FUNCTIONS.get(symbol):
            stack.append(function(*(stack.pop() for _ in range(function.nin))))
        else:
            stack.append(INPUTS[symbol])
    return stack.pop()


@pytest.mark.parametrize("name", TARGETS)
def test_deduction_reaches_past_the_stored_trees(name):
    result = jaxals.search(GRAMMAR, GRAMMAR.task(INPUTS, TARGETS[name]), first=True, max_phase=32)
    assert (result.status, result.limits) == ("feasible", ("first",))
    assert (evaluate_text(result.text) == TARGETS[name]).all()
    assert result.steps >= 14 and result.ruled_out < 32
    assert result.kt == pytest.approx(result.steps * np.log2(11) + np.log2(result.steps), abs=1e-3)


def test_a_checkpoint_resumes_deduction(tmp_path):
    task, reports = GRAMMAR.task(INPUTS, TARGETS["product"]), []
    expected = jaxals.search(GRAMMAR, task, first=True, progress=reports.append)
    options = {"first": True, "checkpoint": tmp_path / "checkpoint.json"}
    with pytest.raises(jaxals.Interrupted):
        jaxals.search(GRAMMAR, task, progress=interrupt_after(len(reports) - 2), **options)
    resumed = jaxals.search(GRAMMAR, task, **options)
    assert (resumed.text, resumed.search_steps) == (expected.text, expected.search_steps)
    assert resumed.runs < expected.runs


def test_a_task_without_a_small_solution_reaches_the_limit():
    result = jaxals.search(GRAMMAR, GRAMMAR.task(INPUTS, X[::-1]), first=True, max_phase=24)
    assert (result.status, result.ruled_out) == ("limit", 24)


def test_first_stops_a_top_down_search():
    machine, task = MazeMachine(), Maze.example("seven-goals").task(goal=4)
    result = jaxals.search(machine, task, first=True)
    assert (result.status, result.limits) == ("feasible", ("first",))
    assert result.ruled_out <= 18.658 and result.kt >= 18.656  # The least Kt is 18.657.


def test_the_experiment_runs(tmp_path):
    experiment.main(quick=True, out=tmp_path)
    assert (tmp_path / "grammars.md").read_text().count("2000/2000") == 2
