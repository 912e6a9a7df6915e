"""A machine's methods, traced for one shape of task. Compiled code is keyed on these traces."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxals import xla
from jaxals.bits import split_vector
from jaxals.errors import InputError, MachineError
from jaxals.language import Language
from jaxals.machine import MAX_STEPS, Machine, State, Task, require_machine
from jaxals.priors.roles import TreeRoles
from jaxals.snapshot import convert_to_numpy, digest_object, digest_user_code
from jaxals.tasks import convert_array


def convert_to_int32(value: Any, source: str) -> Array:
    """What a machine's method returned, which must be one integer."""
    if isinstance(value, int | np.integer | np.ndarray) and not np.shape(value):
        # JAX would wrap a constant of 64 bits.
        number = value if isinstance(value, int) else value.item()
        value = np.int32(max(-(2**31), min(number, 2**31 - 1))) if type(number) is int else value
    value = jnp.asarray(value)
    if value.shape or value.dtype.kind not in "iub":
        raise MachineError(f"{source} must be one integer, not {value.dtype}{list(value.shape)}")
    if value.dtype.itemsize > 4 or value.dtype == np.uint32:
        # Saturation keeps a huge cost, bound or cell from wrapping to a small one.
        value = jnp.clip(value, 0 if value.dtype.kind == "u" else -(2**31), 2**31 - 1)
    return value.astype(jnp.int32)


def get_step_cap(machine: Machine, task: Task) -> Array:
    """The task's own limit on a run."""
    return lax.min(convert_to_int32(machine.max_steps(task), "max_steps"), np.int32(MAX_STEPS))


def _convert_state_leaf(leaf: Any, method: str) -> Array:
    """JAX would wrap a constant of 64 bits."""
    if isinstance(leaf, np.ndarray | np.generic) or (isinstance(leaf, int) and method == "reset"):
        try:
            leaf = convert_array(leaf, f"the state from {method}")
        except InputError as error:
            raise MachineError(str(error)) from None
    return jnp.asarray(leaf)


def create_initial_state(machine: Machine, task: Task) -> State:
    """`machine.reset`, with Python numbers as 32-bit arrays whether or not x64 is on."""

    def convert(path: Any, leaf: Any) -> Array:
        if not isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float):
            name = jax.tree_util.keystr(path)
            raise MachineError(f"reset: state{name} is a {type(leaf).__name__}, not an array")
        array = _convert_state_leaf(leaf, "reset")
        if not array.weak_type:
            return array
        return array.astype({"i": jnp.int32, "f": jnp.float32}.get(array.dtype.kind, array.dtype))

    return jax.tree_util.tree_map_with_path(convert, machine.reset(task))


def run_checked_step(
    machine: Machine, state: State, token: Array, task: Task
) -> tuple[State, Array, Array]:
    """`machine.step`, held to the shapes and types that `reset` set."""
    return conform_step(state, machine.step(state, token, task))


def conform_step(state: State, result: Any) -> tuple[State, Array, Array]:
    """The result of a step from `state`, with the types of `state` and int32 status and cost."""
    if not isinstance(result, tuple) or len(result) != 3:
        raise MachineError("step must return (state, status, cost)")
    before: object = jax.tree.structure(state)
    after: object = jax.tree.structure(result[0])
    if before != after:
        raise MachineError(f"step returns a state of structure {after}, but reset gave {before}")

    def conform(path: Any, old: Array, new: Any) -> Array:
        new = _convert_state_leaf(new, "step")
        if new.shape != old.shape or (new.dtype.kind == "f" and old.dtype.kind != "f"):
            raise MachineError(
                f"step returns state{jax.tree_util.keystr(path)} as {new.dtype}{list(new.shape)}, "
                f"but reset gave {old.dtype}{list(old.shape)}"
            )
        return new.astype(old.dtype)

    return (
        jax.tree_util.tree_map_with_path(conform, state, result[0]),
        convert_to_int32(result[1], "step's status"),
        convert_to_int32(result[2], "step's cost"),
    )


class _TracedFunction:
    """A function that has been traced once, and replays that trace when it is called."""

    def __init__(self, function: Callable[..., Any], *argument_types: Any) -> None:
        self.jaxpr, self.result_type = xla.trace(function, *argument_types)

    def __call__(self, *arguments: Any) -> Any:
        results = xla.evaluate_jaxpr(self.jaxpr, *jax.tree.leaves(arguments))
        # A constant boolean result is a Python bool, which has no dtype.
        results = [jnp.asarray(each) if isinstance(each, bool) else each for each in results]
        return jax.tree.unflatten(jax.tree.structure(self.result_type), results)


def split_state(state: State) -> State:
    """Short vectors as tuples of scalars, which XLA keeps in registers."""
    return jax.tree.map(split_vector, state)


def join_state(state_type: State, state: State) -> State:
    """The inverse of `split_state`. Batch axes may come first."""

    def join(_: Any, leaf: Any) -> Array:
        return jnp.stack(leaf, axis=-1) if isinstance(leaf, tuple) else leaf

    return jax.tree.map(join, state_type, state)


@dataclass(frozen=True)
class Rules:
    """What a machine computes. Two are equal if their traces, constants and languages are.

    The functions take and return states in the form that `split_state` gives.
    """

    language: Language
    digest: str
    state_structure: Any
    tree_roles: TreeRoles | None
    state_type: State = field(compare=False)  # as the machine has it
    reset: _TracedFunction = field(compare=False)  # (task)
    get_step_cap: _TracedFunction = field(compare=False)  # (task)
    get_cell: _TracedFunction = field(compare=False)  # (state)
    get_menu: _TracedFunction = field(compare=False)  # (state)
    get_role: _TracedFunction = field(compare=False)  # (state)
    get_census_class: _TracedFunction = field(compare=False)  # (state); None if there is none
    get_steps_needed: _TracedFunction = field(compare=False)  # (state, task)
    get_reward: _TracedFunction = field(compare=False)  # (state, task); None if it is not graded
    step: _TracedFunction = field(compare=False)  # (state, token, task)
    equations: tuple[xla.Equation, ...] = field(compare=False)
    callbacks: tuple[Any, ...]  # Host code is not in a trace, so it is compared by identity.
    screen_tokens: Any = field(compare=False)  # see `blocks`; None if the machine has none

    @cached_property
    def has_unit_cost(self) -> bool:
        """Whether every instruction costs exactly one step, whatever the state."""
        return bool(xla.get_constant_result(self.step.jaxpr, -1) == 1)

    @cached_property
    def uses_floats(self) -> bool:
        types = xla.list_result_types(self.equations)
        return any(jax.dtypes.issubdtype(aval.dtype, np.inexact) for aval in types)

    @cached_property
    def runtime_operation(self) -> str | None:
        """The name of an operation that XLA compiles into no native loop."""
        return xla.find_runtime_operation(self.equations)

    @cached_property
    def lane_cost(self) -> float:
        """The elements that one step computes for each lane under `vmap`."""
        functions = self.step, self.get_cell, self.get_steps_needed
        return xla.estimate_lane_cost([function.jaxpr for function in functions])


def trace_rules(machine: Machine, task: Task) -> Rules:
    """The rules of `machine` as it is now, for a task that `convert_task` returned."""
    return RulesCache(machine).get(task)


class RulesCache:
    """The rules of one machine for tasks of any shape, during one call of the library."""

    def __init__(self, machine: Machine) -> None:
        require_machine(machine)
        self.machine = machine
        self._known: dict[Any, Rules] = {}

    def get(self, task: Task) -> Rules:
        leaves, structure = jax.tree.flatten(task)
        key = structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves), xla.is_x64_enabled()
        try:
            self.machine.validate_task(task)
            if key not in self._known:
                self._known[key] = _find_or_trace(self.machine, key)
        except AttributeError as error:
            is_traced_task = hasattr(task, "dtype") and hasattr(error.obj, "dtype")
            if type(error.obj) is not type(task) and not is_traced_task:
                raise
            names = type(self.machine).__name__, type(task).__name__
            raise InputError("a {} cannot run a {}: ".format(*names) + str(error)) from error
        return self._known[key]


def _find_or_trace(machine: Machine, key: Any) -> Rules:
    """A machine is traced again unless nothing that it can depend on has changed."""
    structure, types, _ = key
    subject = machine, machine.language, _list_user_nodes(structure)
    before = digest_object(subject)
    if before and (rules := _get_known_rules(before).get(key)):
        return rules
    rules = _trace(machine, structure, types)
    # Tracing may fill the machine's own caches, and so change its digest.
    for digest in before, digest_object(subject):
        if digest and not rules.callbacks:
            _get_known_rules(digest)[key] = rules
    return rules


def _list_user_nodes(structure: Any) -> tuple[Any, ...]:
    """The classes and static fields in a task, whose methods a machine may call."""
    if (node := structure.node_data()) is None:
        return ()
    own = () if node[0].__module__.startswith(("builtins", "jaxals.")) else (node,)
    return sum(map(_list_user_nodes, structure.children()), own)


@lru_cache(maxsize=128)
def _get_known_rules(digest: str) -> dict[Any, Rules]:
    return {}


def _trace(machine: Machine, structure: Any, types: Any) -> Rules:
    task = jax.tree.unflatten(structure, [jax.ShapeDtypeStruct(*each) for each in types])
    token, state_type = jax.ShapeDtypeStruct((), np.int32), None

    def reset(task: Task) -> State:
        nonlocal state_type
        state = create_initial_state(machine, task)
        state_type = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), state)
        return split_state(state)

    def get_integer(method: str, state: State, *task: Task) -> Array | None:
        value = getattr(machine, method)(join_state(state_type, state), *task)
        is_absent = value is None and method == "census_class"
        return None if is_absent else convert_to_int32(value, method)

    def get_role(state: State) -> ArrayLike | None:
        return get_integer("role", state) if len(machine.list_roles()) > 1 else jnp.int32(0)

    def get_reward(state: State, task: Task) -> Array | None:
        reward: ArrayLike | None = machine.reward(join_state(state_type, state), task)
        return None if reward is None else jnp.asarray(reward).astype(jnp.float32)

    def step(state: State, token: Array, task: Task) -> tuple[State, Array, Array]:
        state, status, cost = run_checked_step(machine, join_state(state_type, state), token, task)
        return split_state(state), status, cost

    with jax.disable_jit(False), jax.numpy_dtype_promotion("standard"):
        functions = [_TracedFunction(reset, task)]
        state = functions[0].result_type
        functions += [
            _TracedFunction(partial(get_step_cap, machine), task),
            _TracedFunction(partial(get_integer, "cell"), state),
            _TracedFunction(partial(get_integer, "menu"), state),
            _TracedFunction(get_role, state),
            _TracedFunction(partial(get_integer, "census_class"), state),
            _TracedFunction(partial(get_integer, "steps_needed"), state, task),
            _TracedFunction(get_reward, state, task),
            _TracedFunction(step, state, token, task),
        ]
    jaxprs, tree_roles = [function.jaxpr for function in functions], TreeRoles.create(machine)
    equations, digest = tuple(xla.list_equations(jaxprs)), digest_jaxprs([jaxprs, tree_roles])
    identity = machine.language, digest, jax.tree.structure(state), tree_roles
    others = equations, xla.list_callbacks(equations), getattr(machine, "screen_tokens", None)
    return Rules(*identity, state_type, *functions, *others)  # type: ignore[call-arg,arg-type]


def digest_jaxprs(jaxprs: Any) -> str:
    """A hash of what a jaxpr or a list of them computes."""
    return xla.digest_jaxprs(jaxprs, _serialize)


def _serialize(value: Any) -> Iterator[str | bytes]:
    """A constant or a parameter of a jaxpr."""
    if isinstance(value, jax.core.Tracer):
        raise MachineError("the machine holds a traced value: pass it in the task instead")
    if isinstance(value, jax.Array) or (
        hasattr(value, "__array__") and not isinstance(value, type)
    ):
        array = convert_to_numpy(value)
        yield from (f"{array.dtype}{array.shape}", array.tobytes())
    elif function := xla.get_callback_function(value):
        yield digest_user_code(function)
    else:
        yield re.sub(" at 0x[0-9a-fA-F]+", "", repr(value))  # Addresses differ between processes.
