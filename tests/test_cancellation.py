"""A time limit or a signal stops a confirmation, and the job claims nothing that rests on it."""

import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import jaxals
from jaxals.learning import mining, mining_schedule, variation
from jaxals.machines import IntegerSequence, SequenceMachine, SequenceTable
from jaxals.machines.sequence import exact
from jaxals.solvers import output_trie
from tests.processes import DATA, start_command
from tests.reference.sequence import compute_terms
from tests.stored_runs import (
    summarize_census,
    summarize_improvement,
    summarize_learning,
    summarize_sampling,
    summarize_search,
    summarize_searches,
)
from tests.test_mining import summarize as summarize_mining

MACHINE = SequenceMachine(6)
TABLE = SequenceTable.parse("A1 ,0,1,4,9,16,25,\nA2 ,0,1,3,6,10,15,\nA3 ,7,3,1,9,4,4,\n")
SQUARES = TABLE[0]
JOBS = {
    "search": (partial(jaxals.search, MACHINE, SQUARES), summarize_search),
    "learn": (partial(jaxals.learn, MACHINE, [SQUARES], gamma=0.5), summarize_learning),
    "improve": (partial(jaxals.improve, MACHINE, SQUARES), summarize_improvement),
    "hill_climb": (partial(jaxals.hill_climb, MACHINE, SQUARES), summarize_improvement),
    "multi_task": (partial(jaxals.search_multi_task, MACHINE, TABLE[:2]), summarize_searches),
    "mine": (partial(jaxals.mine, MACHINE, TABLE, max_programs=1), summarize_mining),
    "census": (partial(jaxals.census, MACHINE, SQUARES, max_steps=999, keep=3), summarize_census),
    "sample": (partial(jaxals.sample, MACHINE, SQUARES, runs=50_000, keep=3), summarize_sampling),
}


def count_solutions(result):
    if isinstance(result, list):
        return sum(map(count_solutions, result))
    if isinstance(result, jaxals.Learning):
        return len(result.history)
    if isinstance(result, jaxals.Census | jaxals.Sampling):
        return result.solutions
    if isinstance(result, jaxals.Mining):
        return len(result.solutions)
    return int(result.program is not None)


@pytest.mark.parametrize("cause", ["time", "signal"])
@pytest.mark.parametrize("name", JOBS)
def test_a_job_stops_in_a_confirmation_and_resumes_it(name, cause, tmp_path, monkeypatch):
    (run, summarize), start_times = JOBS[name], []
    expected, checkpoint = summarize(run(checkpoint=tmp_path / "unbroken")), tmp_path / "c"

    def confirm_slowly(*_):
        start_times.append(time.monotonic())
        if cause == "signal":
            signal.raise_signal(signal.SIGINT)
        time.sleep(10)
        return True

    with monkeypatch.context() as patch:
        patch.setattr(exact, "check_terms", confirm_slowly)
        if cause == "time":
            result = run(checkpoint=checkpoint, time_limit=1)
        else:
            with pytest.raises(jaxals.Interrupted) as interruption:
                run(checkpoint=checkpoint)
            result = interruption.value.result
    assert time.monotonic() - start_times[0] < 1 + (cause == "time")
    assert not count_solutions(result)
    if name == "search":
        assert (result.status, result.ruled_out < expected[1]) == ("limit", True)
    assert summarize(run(checkpoint=checkpoint)) == expected
    assert signal.getsignal(signal.SIGALRM) == signal.SIG_DFL


def test_a_b_file_that_takes_minutes_to_confirm_stops_in_any_thread():
    terms = [n + n * (n + 1) // 2 for n in range(50_000)]
    assert terms[:9] == compute_terms("loop(add(x, y), x, x)", 9)
    search = partial(jaxals.search, MACHINE, IntegerSequence(terms).task(), time_limit=1)
    with ThreadPoolExecutor() as pool:
        result = pool.submit(search).result()
    assert (result.status, result.limits) == ("limit", ("time",))
    assert 1 < result.seconds < 2


def test_variation_stops_in_every_thread_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(mining_schedule, "_SEARCH_HEAD_START", 0)
    monkeypatch.setattr(mining, "_VARIANTS_PER_SOLUTION", 2**16)
    run = partial(jaxals.mine, MACHINE, TABLE, max_programs=100_000)
    expected, draw, first_call = (
        summarize_mining(run()),
        variation.Corpus.draw_variants,
        threading.Lock(),
    )
    start_times = []

    def draw_slowly(*arguments):
        start_times.append(time.monotonic())
        if first_call.acquire(blocking=False):
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.3)
        return draw(*arguments)

    with monkeypatch.context() as patch, pytest.raises(jaxals.Interrupted):
        patch.setattr(variation.Corpus, "draw_variants", draw_slowly)
        run(checkpoint=tmp_path / "c")
    assert time.monotonic() - start_times[0] < 1
    assert summarize_mining(run(checkpoint=tmp_path / "c")) == expected


@pytest.mark.parametrize("name", ["multi_task", "mine"])
def test_the_time_limit_covers_the_indexing_of_the_tasks(name, monkeypatch):
    monkeypatch.setattr(output_trie, "_sort_tasks", lambda *_: time.sleep(10))
    start_time = time.monotonic()
    assert not count_solutions(JOBS[name][0](time_limit=0.1))
    assert time.monotonic() - start_time < 1.1


def test_a_limit_during_the_check_of_a_checkpoint_leaves_the_file(tmp_path, monkeypatch):
    run = partial(JOBS["mine"][0], checkpoint=tmp_path / "c")
    assert run().solutions
    content = (tmp_path / "c").read_bytes()
    monkeypatch.setattr(exact, "check_terms", lambda *_: time.sleep(10))
    result = run(time_limit=0.1)
    assert (result.solutions, result.seconds < 1.5) == ({}, True)
    assert (tmp_path / "c").read_bytes() == content


def test_hill_climbing_does_not_wait_for_a_round_of_minutes():
    sizes = "--max-steps", 10**9, "--climbers", 256, "--mutants", 256
    options = "--method", "hill-climb", "--time-limit", 1, "--json"
    process = start_command("improve", "sequence", DATA / "fibonacci.txt", *sizes, *options)
    try:
        report = json.loads(process.stdout.readline())
        assert (report["evaluations"], report["seconds"] < 2) == (0, True)
        assert process.wait(timeout=5) == 1
    finally:
        process.kill()
        process.communicate()
