"""XLA falls back to a far slower form, with no error, if it cannot emit a loop as one function."""

import jax
import numpy as np
import pytest

import jaxals
from jaxals.engine.rules import trace_rules
from tests.native_cases import TARGET, USER_MACHINES
from tests.processes import run_script

REFUSAL = "as a call thunk"
NOT_NATIVE = {"long sort", "convolution"}


def find_refusals(names, jobs):
    """The cases for which XLA logs a refusal, after a control case that must be one."""
    script = f"from tests.native_cases import compile_cases; compile_cases({names}, {jobs})"
    environment = {
        "JAX_PLATFORMS": "cpu",
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "TF_CPP_MIN_LOG_LEVEL": "0",
        "TF_CPP_VMODULE": "thunk_emitter=2",
    }
    _, control, *sections = run_script(script, **environment).stderr.split("\nCASE ")
    assert REFUSAL in control
    assert len(sections) == len(names) * len(jobs)
    return [section.partition("\n")[0] for section in sections if REFUSAL in section]


def test_built_in_machines_are_native_on_large_tasks():
    jobs = ["search", "census", "evaluate"]
    assert find_refusals(["maze", "all of", "examples", "weights"], jobs) == []


def test_user_machines_that_are_accepted_are_native():
    assert find_refusals(sorted(USER_MACHINES.keys() - NOT_NATIVE), ["search"]) == []


@pytest.mark.parametrize("name", USER_MACHINES)
def test_a_user_machine_counts_as_its_own_steps_do(name):
    machine = USER_MACHINES[name]
    assert bool(trace_rules(machine, TARGET).runtime_operation) == (name in NOT_NATIVE)

    def run_program(program):
        state = machine.reset(TARGET)
        for token in program:
            state, _, _ = machine.step(state, token, TARGET)
        return state[1]

    with jax.numpy_dtype_promotion("standard"):
        totals = np.asarray(jax.jit(jax.vmap(run_program))(jaxals.all_programs(machine, 3)))
    for target in np.unique(totals):
        assert jaxals.census(machine, target, max_steps=9).solutions == (totals == target).sum()
