"""Checkpoints of grammars that an earlier release wrote. Never regenerate them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxals
from jaxals import Grammar
from tests import stored_grammar_runs as runs
from tests.test_grammar import GRAMMAR, INPUTS, MAXIMA, MAXIMUM

STORED = Path(__file__).parent / "stored" / "v1" / "grammar"
REALS = Grammar({"E": (np.float32, ["x", "y", runs.ADD, runs.HALVE])})
MEANS = np.add(INPUTS["x"], INPUTS["y"]) / 2
SEARCHES = {
    "integers": (GRAMMAR, MAXIMA, MAXIMUM),
    "floats": (REALS, MEANS + INPUTS["x"], "(+ x (half (+ x y)))"),
}


@pytest.mark.parametrize("method", ["top-down", "bottom-up"])
@pytest.mark.parametrize("name", SEARCHES)
def test_a_stored_checkpoint_resumes(name, method, tmp_path):
    grammar, outputs, text = SEARCHES[name]
    path = shutil.copy(STORED / f"{name}-{method}.checkpoint.json", tmp_path)
    with pytest.raises(jaxals.InputError, match="another task"):
        jaxals.search(grammar, grammar.task(INPUTS, INPUTS["x"]), method=method, checkpoint=path)
    result = jaxals.search(grammar, grammar.task(INPUTS, outputs), method=method, checkpoint=path)
    assert (result.status, result.text) == ("solved", text)


def copy_checkpoint(name, directory):
    return Path(shutil.copy(STORED / f"{name}.checkpoint.json", directory))


@pytest.mark.parametrize("name", runs.FINISHED_RUNS)
def test_a_false_proof_of_exhaustion_is_discarded(name, tmp_path):
    outcome = runs.FINISHED_RUNS[name](checkpoint=copy_checkpoint(name, tmp_path))
    result = outcome.history[0].result if name.endswith("learn") else outcome
    expected = "(ite y (div x y) x)" if name.startswith("lazy") else "(half (+ x y))"
    assert (result.status, result.text) == ("solved", expected)


@pytest.mark.parametrize("name", ["floats-multi-task", "floats-search-many", "sygus-multi-task"])
def test_searches_keep_their_solutions_and_redo_their_proofs(name, tmp_path):
    run, path = runs.UNFINISHED_RUNS[name], copy_checkpoint(name, tmp_path)
    machine, tasks = run.args
    with pytest.raises(jaxals.InputError, match="another task"):
        run.func(machine, tasks[::-1], **run.keywords, checkpoint=path)
    run(checkpoint=path, max_phase=1)
    assert machine.parse("(+ x y)").tolist()[:3] == get_first_solution(path)[:3]
    second = "(+ x (* x y))" if name.startswith("sygus") else "(half (+ x y))"
    results = run(checkpoint=path, max_phase=16)
    expected = [("solved", "(+ x y)"), ("solved", second), ("limit", None)]
    assert [(result.status, result.text) for result in results] == expected


def get_first_solution(path):
    """The tokens that a checkpoint holds for task 0."""
    state = json.loads(path.read_text())["state"]
    best = state["jobs"][0]["best"] if "jobs" in state else dict(state["best"])[0]
    return next(field for field in best if isinstance(field, list))


def test_mining_keeps_its_solutions_and_restarts_its_schedule(tmp_path):
    run, path = runs.UNFINISHED_RUNS["floats-mine"], copy_checkpoint("floats-mine", tmp_path)
    with pytest.raises(jaxals.InputError, match="another task"):
        jaxals.mine(runs.REALS, runs.REAL_TASKS[::-1], checkpoint=path)
    reported = {}
    solutions = run(checkpoint=path, max_programs=2000, on_solutions=reported.update).solutions
    texts = {index: runs.REALS.format(program) for index, program in solutions.items()}
    assert texts == {0: "(+ x y)", 1: "(half (+ x y))"}
    assert list(reported) == [1]  # Task 0 was not solved again.


def test_a_stored_solution_that_fails_its_task_is_dropped(tmp_path):
    subtract = jaxals.Operator("+", lambda a, b: a - b)("E", "E")
    grammar = Grammar({"E": (np.float32, ["x", "y", subtract, runs.HALVE])}, max_length=32)
    path = copy_checkpoint("floats-multi-task", tmp_path)
    results = jaxals.search_multi_task(grammar, runs.REAL_TASKS, checkpoint=path, max_phase=4)
    assert [result.program for result in results] == [None] * 3
