"""If an unstable interface of jax or XLA is gone, the answers stay and one warning appears."""

import ast
import json
import re
from functools import cache
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxals
from jaxals import xla
from jaxals.engine import trace_cache, tuning
from jaxals.engine.executors import jit_on
from jaxals.machines import Maze, MazeMachine
from tests.conftest import ROOT
from tests.native_cases import TARGET, USER_MACHINES, Mixer
from tests.processes import run_script

PREAMBLE = """
import json, sys, warnings
import jax, jax.numpy as jnp, numpy as np
from jax.experimental import xla_metadata
from jax.extend.core import primitives
warnings.simplefilter("always")
"""
JOBS = """
import jaxals
from jaxals.machines import halting_census
from tests.native_cases import TARGET, USER_MACHINES
with warnings.catch_warnings(record=True) as caught:
    searched = jaxals.search(USER_MACHINES["sort of four"], TARGET)
    add = jaxals.Operator("add", jnp.add)
    grammar = jaxals.Grammar({"E": (np.int32, ["x", 1, add("E", "E")])})
    built = jaxals.search(grammar, grammar.task({"x": [1, 5]}, [3, 11]))
    counts = [halting_census(3, 21) for _ in range(2)]
answers = [searched.text, searched.search_steps, built.text, counts[0].solutions]
messages = [str(entry.message) for entry in caught if entry.category is jaxals.SpeedWarning]
print(json.dumps([answers, messages, searched.schedule, counts[1].schedule]))
"""
RENAME_OPTIONS = """
real_jit = jax.jit
def jit(*arguments, compiler_options=None, **settings):
    pairs = (compiler_options or {}).items()
    options = {name + "_gone" * (NAME in name): value for name, value in pairs}
    return real_jit(*arguments, compiler_options=options or None, **settings)
jax.jit = jit
"""
IGNORE_ATTRIBUTE = """
real_call = xla_metadata.xla_metadata_call
xla_metadata.xla_metadata_call = lambda f, xla_cpu_small_call, **rest: real_call(f, **rest)
"""
RENAME_PRIMITIVES = """
for name in "add cond dynamic_slice gather jit select_n while".split():
    getattr(primitives, name + "_p").name += "_renamed"
"""
# Each removal, a part of its warning, and the schedules of the search and the census.
FAST, SLOW = "depth-first", "lockstep"
REMOVALS = {
    "vector width": ("NAME = 'vector_width'" + RENAME_OPTIONS, "xla_cpu_prefer_vector_width", None),
    "every option": ("NAME = 'xla_'" + RENAME_OPTIONS, "xla_disable_hlo_passes", None),
    "attribute": (IGNORE_ATTRIBUTE, "xla_cpu_small_call", None),
    "function": ("del xla_metadata.xla_metadata_call", "xla_metadata_call", [SLOW, SLOW]),
    "modules": (
        "import jax.core\ndel jax.core.eval_jaxpr\n"
        "from jax.experimental import multihost_utils\ndel multihost_utils.process_allgather\n"
        "sys.modules['jax.experimental.buffer_callback'] = None\n"
        "sys.modules['jax.extend'] = sys.modules['jax.extend.core'] = None",
        "buffer_callback",
        [FAST, FAST],
    ),
    "listener": ("del jax.monitoring.register_event_time_span_listener", "compilation", None),
    "sort": ("primitives.sort_p.name = 'renamed'", "unknown primitive renamed", [SLOW, FAST]),
    "other primitives": (RENAME_PRIMITIVES, None, [FAST, FAST]),
}


@cache
def run_jobs(removal=""):
    return json.loads(run_script(PREAMBLE + removal + JOBS, JAX_PLATFORMS="cpu").stdout)


def test_nothing_is_missing_from_this_release():
    answers, messages, *schedules = run_jobs()
    assert (answers[-1], messages, schedules) == (7_571_840, [], [FAST, FAST])


@pytest.mark.parametrize("name", REMOVALS)
def test_a_missing_interface_changes_no_answer_and_warns_once(name):
    removal, cause, expected_schedules = REMOVALS[name]
    answers, messages, *schedules = run_jobs(removal)
    assert answers == run_jobs()[0]
    assert [cause in message and "slower" in message for message in messages] == [True] * bool(
        cause
    )
    assert expected_schedules in (None, schedules)


def test_no_other_module_uses_an_unstable_interface():
    pattern = re.compile(
        r"jax\.(_src|experimental|extend)|compiler_options=dict|\.primitive|\.eqns"
    )
    sources = {path: path.read_text("utf-8") for path in (ROOT / "jaxals").rglob("*.py")}
    users = [
        path.name for path, text in sources.items() if pattern.search(ast.unparse(ast.parse(text)))
    ]
    assert users == ["xla.py"]


def test_a_gpu_is_recognized_by_its_back_end(monkeypatch):
    class Device(SimpleNamespace):
        __hash__ = object.__hash__

    tesla, other = (Device(platform="gpu", device_kind=kind) for kind in ("Tesla T4", "AMD MI300"))
    monkeypatch.setattr(jax, "local_devices", lambda backend: {"cuda": [tesla]}[backend])
    assert tuning.get_tuning(tesla).compiler_options == xla.CUDA_OPTIONS
    assert tuning.get_tuning(other).compiler_options == ()


@pytest.fixture
def on_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.mark.usefixtures("on_cpu")
def test_results_name_a_slower_schedule_and_its_reason():
    convolving, sorting = USER_MACHINES["convolution"], USER_MACHINES["sort of four"]
    result = jaxals.census(convolving, TARGET, max_steps=9)
    assert result.schedule == "lockstep"
    assert "conv_general_dilated" in result.schedule_reason
    result = jaxals.search(sorting, TARGET)
    assert (result.schedule, result.schedule_reason) == ("depth-first", None)
    stored = jaxals.search(sorting, TARGET, batch_size=32).to_json()
    assert (stored["schedule"], stored["schedule_reason"]) == ("lockstep", "batch_size is set")


@pytest.mark.usefixtures("on_cpu")
def test_a_callback_runs_once_per_instruction():
    calls = []

    def triple(number):
        calls.append(number)
        return 3 * number

    with_callback = Mixer(lambda vector, n: (vector, jax.pure_callback(triple, n, n)))
    result = jaxals.search(with_callback, TARGET)
    expected = jaxals.search(Mixer(lambda vector, n: (vector, 3 * n)), TARGET)
    assert (result.text, result.search_steps) == (expected.text, expected.search_steps)
    assert len(calls) == result.instructions
    assert "pure_callback" in result.schedule_reason


def test_stored_traces_are_reused_and_replaced_if_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(trace_cache, "_directory", tmp_path)
    task = Maze.example("seven-goals").task(3)

    def count_solutions(length):
        jit_on.cache_clear()
        return jaxals.census(MazeMachine(length), task, max_steps=100).solutions

    def count_by_evaluation(length):
        programs = jaxals.all_programs(MazeMachine(length), length)
        return int(np.sum(jaxals.evaluate(MazeMachine(length), task, programs, 100).solved))

    assert count_solutions(4) == count_by_evaluation(4) > 0
    [path] = tmp_path.iterdir()
    with monkeypatch.context() as patch:
        patch.setattr(jax.export, "export", None)
        assert count_solutions(4) == count_by_evaluation(4)
    path.write_bytes(path.read_bytes()[:1000])
    assert count_solutions(4) == count_by_evaluation(4)
    assert path.stat().st_size > 1000
    assert count_solutions(3) == count_by_evaluation(3)
    assert len([*tmp_path.iterdir()]) == 2
