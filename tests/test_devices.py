import json
import signal
import socket

import jax
import jax.numpy as jnp
import pytest

import jaxals
from jaxals.engine import tuning
from jaxals.engine.executors import Executor, LockstepExecutor
from jaxals.engine.lockstep import TileShape
from jaxals.machines import Maze, MazeMachine
from tests.processes import DATA, run_script, start_command, wait_until
from tests.slices import interrupt_after, shorten_slices

ON_CPU = {"JAX_PLATFORMS": "cpu"}
SOLVE = "solve", "maze", DATA / "medium.txt", "--json"


def get_answer(report):
    return [report[key] for key in ("program", "kt", "search_steps", "programs")]


def read_report(process):
    out, err = process.communicate(timeout=180)
    assert process.returncode == 0, err
    return json.loads(out)


@pytest.fixture(scope="module")
def expected():
    return get_answer(jaxals.search(MazeMachine(), Maze.example("medium").task()).to_json())


@pytest.fixture
def start_hosts():
    """Starts one process per command, joined over loopback."""
    processes = []

    def start_processes(*commands, **environment):
        environment["JAX_LOCAL_DEVICE_IDS"] = "0"  # Disables JAX's cluster detection.
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            host_options = "--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", 2
        for process_id, command in enumerate(commands):
            processes.append(
                start_command(
                    *host_options, "--process-id", process_id, *command, **ON_CPU, **environment
                )
            )
        return processes

    yield start_processes
    for process in processes:
        process.kill()
        process.communicate()


def test_three_devices_resume_a_single_device_checkpoint(expected, tmp_path, monkeypatch):
    checkpoint = tmp_path / "search.json"
    shorten_slices(monkeypatch)
    with pytest.raises(jaxals.Interrupted):
        task, progress = Maze.example("medium").task(), interrupt_after(20, within_pass=True)
        jaxals.search(MazeMachine(), task, checkpoint=checkpoint, progress=progress)
    assert json.loads(checkpoint.read_text())["state"]["work"]["shape"][1] > 0
    options = "--checkpoint", checkpoint, "--batch-size", 256
    resumed = start_command(*SOLVE, *options, JAX_NUM_CPU_DEVICES="3", **ON_CPU)
    assert get_answer(read_report(resumed)) == expected


_FOUR_DEVICES = """
import json, jax, jaxals
from jaxals.engine.executors import LockstepExecutor
from jaxals.machines import Maze, MazeMachine

devices, shares = set(), []
run, release_share = LockstepExecutor.run, LockstepExecutor.release_share
LockstepExecutor.run = lambda self, *rest: devices.add(self.device.id) or run(self, *rest)
LockstepExecutor.release_share = lambda self: shares.append(release_share(self)) or shares[-1]
machine, task = MazeMachine(6), Maze.example("small").task()
census = jaxals.census(machine, task, max_steps=30, batch_size=256)
report = {"counts": [census.solutions, census.runs], "devices": sorted(devices)}
report["stolen_rows"] = sum(map(len, shares))

def solve(task):
    result = jaxals.search(machine, task)
    outcome = jaxals.evaluate(machine, task, result.program)
    *_, last = jaxals.trace(machine, task, result.program)
    return result.text, result.search_steps, int(outcome.steps), last.steps

task = Maze.example("seven-goals").task(2)
report["answers"] = [solve(task), solve(jax.device_put(task, jax.devices()[2]))]
with jax.default_device(jax.devices()[1]):
    report["answers"].append(solve(jax.device_put(task, jax.devices()[2])))
    report["default_device"] = jaxals.evaluate(machine, task, [0]).steps.device.id
print(json.dumps(report))
"""


@pytest.fixture(scope="module")
def four_devices():
    return json.loads(run_script(_FOUR_DEVICES, JAX_NUM_CPU_DEVICES="4", **ON_CPU).stdout)


def test_a_census_on_four_devices(four_devices):
    single_device = jaxals.census(MazeMachine(6), Maze.example("small").task(), max_steps=30)
    assert four_devices["counts"] == [single_device.solutions, single_device.runs]
    assert single_device.runs > 10**6
    assert four_devices["devices"] == [0, 1, 2, 3]
    assert four_devices["stolen_rows"] > 0


def test_a_task_may_be_on_any_device(four_devices):
    first, *others = four_devices["answers"]
    assert others == [first] * 2
    assert four_devices["default_device"] == 1


def test_a_full_stack_overflows_to_the_host(monkeypatch):
    task = Maze.example("seven-goals").task(2)
    arguments = {"machine": MazeMachine(5), "task": task, "max_steps": 20}
    expected, overflows, run = jaxals.census(**arguments), [], LockstepExecutor.run

    def record_overflow(*arguments):
        report, rows = run(*arguments)
        overflows.append(len(rows))
        return report, rows

    monkeypatch.setattr(LockstepExecutor, "run", record_overflow)
    # A stack must have room for the rows that an executor takes at a time.
    max_rows = property(lambda executor: executor.shape.tile, lambda *_: None)
    monkeypatch.setattr(LockstepExecutor, "max_rows", max_rows, raising=False)
    monkeypatch.setattr(TileShape, "max_row_count", property(lambda shape: 2 * shape.tile))
    # No other test has this shape, and so none gets code that was compiled for the small stack.
    monkeypatch.setattr(tuning, "CPU", tuning.CPU._replace(opening_steps=5))
    census = jaxals.census(**arguments, batch_size=32)
    assert (census.solutions, census.runs) == (expected.solutions, expected.runs)
    assert expected.solutions > 0
    assert any(overflows)


def test_the_engine_stays_compiled_under_disable_jit(tmp_path):
    machine, task = MazeMachine(), Maze.example("seven-goals").task(2)
    expected = jaxals.search(machine, task)
    with jax.disable_jit():
        result = jaxals.search(machine, task, checkpoint=tmp_path / "c")
        assert jaxals.evaluate(machine, task, result.program).solved
        assert len([*jaxals.trace(machine, task, result.program)]) > 0
    assert (result.text, result.search_steps) == (expected.text, expected.search_steps)


def test_out_of_memory_is_recognized_by_its_error_code(monkeypatch):
    def allocate_too_much(*_):
        jnp.zeros(2**50, jnp.uint8).block_until_ready()

    def fail_otherwise(*_):
        raise jax.errors.JaxRuntimeError("INTERNAL: a callback said RESOURCE_EXHAUSTED")

    task = Maze.example("small").task()
    monkeypatch.setattr(Executor, "run", allocate_too_much)
    with pytest.raises(jaxals.InputError, match="does not fit in memory"):
        jaxals.search(MazeMachine(), task)
    monkeypatch.setattr(Executor, "run", fail_otherwise)
    with pytest.raises(jax.errors.JaxRuntimeError, match="INTERNAL"):
        jaxals.search(MazeMachine(), task)


def test_two_hosts_give_the_same_answer(expected, start_hosts):
    assert [get_answer(read_report(process)) for process in start_hosts(SOLVE, SOLVE)] == [
        expected
    ] * 2


def test_hosts_with_different_tasks_are_refused(start_hosts):
    for process in start_hosts(SOLVE, ("solve", "maze", DATA / "small.txt")):
        assert "same task" in process.communicate(timeout=180)[1]
        assert process.returncode == 2


@pytest.mark.parametrize("process_id", [0, 1])
def test_killing_one_host_fails_the_other(start_hosts, tmp_path, process_id):
    checkpoint = tmp_path / "census.json"
    command = "census", "maze", DATA / "large.txt", "--max-steps", 500, "--checkpoint", checkpoint
    processes = start_hosts(*[(*command, "--checkpoint-interval", 0.2)] * 2)

    def has_begun():
        return checkpoint.exists() and json.loads(checkpoint.read_text())["state"]["work"]

    wait_until(has_begun, processes[process_id])
    processes[process_id].kill()
    assert processes[1 - process_id].wait(timeout=90) != 0


def test_sigterm_to_one_host_checkpoints_and_stops_both(start_hosts, tmp_path):
    checkpoint = tmp_path / "census.json"
    command = "census", "maze", DATA / "large.txt", "--max-steps", 500, "--json"
    processes = start_hosts(*[(*command, "--checkpoint", checkpoint)] * 2)
    wait_until(checkpoint.exists, processes[1])
    processes[1].terminate()
    for process in processes:
        assert json.loads(process.communicate(timeout=60)[0])["complete"] is False
        assert process.returncode == 128 + signal.SIGTERM


def test_sigterm_terminates_hosts_without_a_checkpoint(start_hosts, tmp_path):
    command = "census", "maze", DATA / "large.txt", "--max-steps", 500
    processes = start_hosts(command, command, JAX_COMPILATION_CACHE_DIR=str(tmp_path))
    # The first cache entry is written after the hosts have connected.
    wait_until(lambda: any(tmp_path.iterdir()), processes[0])
    processes[0].terminate()
    assert processes[0].wait(timeout=10) == -signal.SIGTERM
