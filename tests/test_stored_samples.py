"""Files that earlier releases wrote. Every later release must open them: never regenerate them."""

import json
import shutil

import pytest

import jaxals
from jaxals.runtime.checkpoint import Checkpoint
from tests.stored_runs import RUNS, SEARCHES, STORED

EXPECTED = json.loads((STORED / "expected.json").read_text())
_MARKER = 10**12


def add_marker(state):
    """Raise a stored counter that no answer depends on, so that a fresh start would be noticed."""
    counters = state.get("books") or state.get("counts")
    if counters:
        counters["instructions"] += _MARKER
    elif "jobs" in state:
        add_marker(state["jobs"][-1])
    elif "results" in state:
        state["search"]["books"]["instructions"] += _MARKER
    else:
        state["history"][0][2] += _MARKER
    return state


def find_marker(result):
    if isinstance(result, list):
        return find_marker(result[-1])
    if isinstance(result, jaxals.Learning):
        return any(episode.result.instructions > _MARKER for episode in result.history)
    if isinstance(result, jaxals.Improvement):
        return result.history[0].evaluations > _MARKER
    return result.instructions > _MARKER


@pytest.mark.parametrize("path", sorted(STORED.glob("*.checkpoint.json")), ids=lambda p: p.name)
def test_a_stored_checkpoint_resumes_with_the_same_result(path, tmp_path, monkeypatch):
    name, load = path.name.partition(".")[0], Checkpoint.load
    monkeypatch.setattr(Checkpoint, "load", lambda checkpoint: add_marker(load(checkpoint)))
    run, summarize = RUNS[name]
    result = run(checkpoint=shutil.copy(path, tmp_path))
    assert summarize(result) == EXPECTED[name]
    assert find_marker(result)


@pytest.mark.parametrize("name", ["maze", "turing_census"])
def test_a_stored_checkpoint_resumes_in_lockstep(name, tmp_path):
    run, summarize = RUNS[name]
    path = shutil.copy(STORED / f"{name}.checkpoint.json", tmp_path)
    assert summarize(run(checkpoint=path, batch_size=37)) == EXPECTED[name]


def test_every_run_has_a_stored_checkpoint():
    assert {path.name.partition(".")[0] for path in STORED.glob("*.checkpoint.json")} == set(RUNS)


@pytest.mark.parametrize("name", SEARCHES)
def test_a_stored_result_and_prior_open(name):
    (machine, _), (run, summarize) = SEARCHES[name], RUNS[name]
    assert summarize(jaxals.Result.load(STORED / f"{name}.result.json", machine)) == EXPECTED[name]
    prior = jaxals.Prior.load(STORED / f"{name}.prior.json", machine)
    assert summarize(run(prior=prior)) == EXPECTED[f"{name} with prior"]
