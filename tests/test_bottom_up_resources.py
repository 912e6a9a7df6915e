"""What bottom-up search does with time, memory, compilation, devices and hosts."""

import json
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import jax
import numpy as np
import pytest

import jaxals
from experiments.list_grammar import create_list_grammar, generate_inputs
from jaxals import xla
from jaxals.grammar import Grammar, Operator
from jaxals.operators import INTEGER_OPERATORS
from jaxals.solvers.bottom_up import bank
from tests.processes import FAULTS, run_script
from tests.test_bottom_up import DISTANCE, GRAMMAR, MAXIMUM, NOISE, X, Y, Z, get_answer


def test_growth_and_more_examples_compile_nothing(monkeypatch):
    monkeypatch.setattr(bank, "CPU", bank.CPU._replace(capacities=(2**13, 2**14, 2**16, 2**20)))
    jaxals.search(GRAMMAR, GRAMMAR.task({"x": X[:4], "y": Y[:4], "z": Z[:4]}, X[:4] + Y[:4]))
    notes = []
    large = jaxals.search(GRAMMAR, NOISE, max_phase=42, progress=lambda p: notes.append(p.note))
    assert max(int(note.split()[0].replace(",", "")) for note in notes if note) > 2**15
    assert large.compile_seconds == 0


def test_the_list_grammar_solves_a_task_under_strict_promotion():
    grammar, inputs = create_list_grammar(), generate_inputs(0, 8)
    assert sum(bool(production.arguments) for production in grammar.productions) == 25
    lists = [items[:length].tolist() for items, length in zip(*inputs["x"], strict=True)]
    expected = [np.cumsum(sorted(item for item in items if item % 2)) for items in lists]
    padded = [np.pad(items, (0, 8 - len(items))) for items in expected]
    task = grammar.task(inputs, inputs["x"]._make([np.array(padded), [*map(len, expected)]]))
    with jax.numpy_dtype_promotion("strict"):
        assert jaxals.search(grammar, task).text == "(cumsum (sort (filter-odd x)))"
        assert jaxals.search(grammar, task, first=True).steps == 4


@pytest.mark.parametrize("first", [False, True])
def test_a_slow_operator_does_not_delay_the_time_limit_or_a_signal(first):
    is_released, is_blocked = Event(), Event()

    def double_slowly(x):
        is_blocked.set()
        is_released.wait(20)
        return 2 * x

    def double(x):
        return jax.pure_callback(double_slowly, jax.typeof(x), x, vmap_method="expand_dims")

    def interrupt(_):
        if is_blocked.is_set():
            signal.raise_signal(signal.SIGINT)

    operators = Operator("double", double)("I"), INTEGER_OPERATORS["+"]("I", "I")
    grammar = Grammar({"I": (int, ["x", *operators])})
    task = grammar.task({"x": X}, Y)
    try:
        result = jaxals.search(grammar, task, first=first, time_limit=0.3)
        assert result.limits == ("time",) and result.seconds < 1.3
        is_released.set()
        time.sleep(0.1)
        is_released.clear()
        is_blocked.clear()
        with pytest.raises(jaxals.Interrupted) as interrupted:
            jaxals.search(grammar, task, first=first, progress=interrupt)
        assert interrupted.value.result.seconds < 1.3
    finally:
        is_released.set()


@pytest.mark.parametrize("vmap_method", [None, "sequential"])
def test_a_scalar_callback_runs_for_few_unused_lanes(vmap_method):
    calls = []

    def square_on_host(x):
        calls.append(None)
        return np.square(x)

    def square(x):
        return jax.pure_callback(square_on_host, jax.typeof(x), x, vmap_method=vmap_method)

    operators = Operator("square", square)("I"), INTEGER_OPERATORS["+"]("I", "I")
    grammar = Grammar({"I": (int, ["x", *operators])})
    result = jaxals.search(grammar, grammar.task({"x": X[:4]}, X[:4] ** 2 + X[:4]))
    assert result.text == "(+ x (square x))" and len(calls) < 2000


def test_a_store_that_cannot_be_allocated_lazily_gives_the_same_answer(monkeypatch):
    expected = get_answer(jaxals.search(GRAMMAR, DISTANCE))
    monkeypatch.setattr(xla, "can_allocate_lazily", lambda: False)
    assert get_answer(jaxals.search(GRAMMAR, DISTANCE, max_memory=3 * 10**7)) == expected


_UNDER_ADDRESS_LIMIT = """
import resource, runpy, sys
from pathlib import Path
import jaxals
from jaxals.machines import Sygus

# The threads of XLA take address space, and their number depends on the computer.
sygus = Sygus.read(sys.argv[3])
jaxals.search(sygus.machine, sygus.task(), max_phase=30, max_memory=10**8)
used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, [used_bytes + 7 * 10**8] * 2)
try:
    runpy.run_module("jaxals", run_name="__main__")
except SystemExit as exit:
    assert exit.code == 1
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_failed_allocation_ends_as_a_limit():
    arguments = "solve", "sygus", FAULTS / "random-outputs.sl", "--json"
    report = json.loads(run_script(_UNDER_ADDRESS_LIMIT, *arguments, JAX_PLATFORMS="cpu").stdout)
    assert (report["status"], report["limits"]) == ("limit", ["memory"])
    assert report["ruled_out"] > 30 and "--max-memory" in report["message"]


def test_a_failed_allocation_during_a_scan_ends_as_a_limit(monkeypatch):
    scan = bank.Bank._scan_on_device

    def scan_until_full(self, *arguments):
        return np.empty(2**50) if self.entry_count > 1000 else scan(self, *arguments)

    monkeypatch.setattr(bank.Bank, "_scan_on_device", scan_until_full)
    result = jaxals.search(GRAMMAR, NOISE)
    assert (result.status, result.limits) == ("limit", ("memory",)) and result.ruled_out > 20


def test_the_sizes_of_a_gpu_give_the_same_answer(monkeypatch):
    expected = get_answer(jaxals.search(GRAMMAR, DISTANCE))
    monkeypatch.setattr(bank, "CPU", bank.GPU)
    assert get_answer(jaxals.search(GRAMMAR, DISTANCE, max_memory=2**28)) == expected


_ON_ONE_HOST = """
import json, sys, jax
jax.distributed.initialize(
    sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1], local_device_ids=[0]
)
from tests.test_bottom_up import *
bank.CPU = bank.CPU._replace(scan_batch=2000)
scan, tile_counts = bank.Bank._scan_on_device, []

def count_tiles(self, index, batch, *arguments):
    tile_counts.append(len(batch.functions))
    return scan(self, index, batch, *arguments)

bank.Bank._scan_on_device = count_tiles
results = jaxals.search(GRAMMAR, DISTANCE), jaxals.search(GRAMMAR, MAXIMUM, first=True)
print(json.dumps([[*map(get_answer, results)], sum(tile_counts)]))
"""


def test_two_hosts_divide_the_scans(monkeypatch):
    monkeypatch.setattr(bank, "CPU", bank.CPU._replace(scan_batch=2000))
    scan, tile_counts = bank.Bank._scan_on_device, []

    def count_tiles(self, index, batch, *arguments):
        tile_counts.append(len(batch.functions))
        return scan(self, index, batch, *arguments)

    monkeypatch.setattr(bank.Bank, "_scan_on_device", count_tiles)
    with jax.default_device(jax.devices("cpu")[0]):
        results = jaxals.search(GRAMMAR, DISTANCE), jaxals.search(GRAMMAR, MAXIMUM, first=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def run_host(process_id):
        output = run_script(_ON_ONE_HOST, address, process_id, JAX_PLATFORMS="cpu").stdout
        return json.loads(output.splitlines()[-1])

    with ThreadPoolExecutor(2) as pool:
        answers, counts = zip(*pool.map(run_host, range(2)), strict=True)
    assert list(answers) == [[list(get_answer(result)) for result in results]] * 2
    assert sum(counts) == sum(tile_counts) and min(counts) > sum(counts) / 4
