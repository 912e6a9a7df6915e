"""Every interface of jax and XLA that a release may change: options, attributes, experimental
modules, and the structure of jaxprs with the names of their primitives.

They decide speed, and never an answer. Where one is gone, a slower way takes over with a warning.
"""

import hashlib
import importlib
import re
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from jaxals import inlining

Jaxpr = Any  # with its constants, as `jax.make_jaxpr` returns it
Equation = Any
Options = tuple[tuple[str, Any], ...]

# XLA compiles no loop natively around operations that it has split over threads, has made
# functions itself, or has handed to a library.
CPU_OPTIONS: Options = (
    ("xla_cpu_prefer_vector_width", 512),
    ("xla_cpu_experimental_ynn_fusion_type", ""),
    ("xla_disable_hlo_passes", "cpu-parallel-task-assigner,small-while-loop-hoisting"),
)
# With loops in CUDA graphs, the host reads no predicate between two iterations.
CUDA_OPTIONS: Options = (
    ("xla_gpu_enable_command_buffer", "FUSION,CUSTOM_CALL,CONDITIONAL,WHILE"),
    ("xla_gpu_graph_min_graph_size", 1),
)
_NATIVE_ATTRIBUTE = "xla_cpu_small_call"
_BUFFER_CALLBACK = "jax.experimental.buffer_callback", "buffer_callback"
_COMPILE_EVENT_PREFIX = "/jax/core/compile/"

_LARGE_BYTES = 2**16
_VIEWS = frozenset({"reshape", "squeeze"})
_READS = _VIEWS | {"dynamic_slice", "gather", "slice"}
_CALLS = frozenset({"custom_jvp_call", "jit"})
_LOOPS = frozenset({"scan", "while"})
# These are known to be inline. Any other primitive is judged by its StableHLO, which takes longer.
_INLINE_PRIMITIVES = _READS | _CALLS | _LOOPS | frozenset(
    """
    abs add and argmax argmin bitcast_convert_type broadcast_in_dim clamp clz concatenate cond
    convert_element_type copy cumsum div dynamic_update_slice eq ge gt iota le lt max min mul ne neg
    not optimization_barrier or pad population_count reduce_and reduce_max reduce_min reduce_or
    reduce_sum rem rev scatter select_n shift_left shift_right_arithmetic shift_right_logical sign
    split stack sub transpose unstack xor
    """.split()  # noqa: SIM905
)  # fmt: skip
_RUNTIME_OPERATION = re.compile(
    r"\b(?:stablehlo|chlo)\.(cholesky|convolution|custom_call|dot_general|fft|sort|top_k|triangular_solve)\b"
)

_warning_lock = threading.Lock()


class SpeedWarning(RuntimeWarning):
    """This release of jax lacks something that jaxals uses for speed. The answers are the same."""


def _warn_once(missing: str) -> None:
    """Only the first cause in a process is reported, as it often brings others with it."""
    if _warning_lock.acquire(blocking=False):
        message = f"jaxals is slower with jax {jax.__version__}, which {missing}"
        warnings.warn(f"{message}; the answers are the same", SpeedWarning, stacklevel=2)


@cache
def _find_attribute(module: str, name: str) -> Any:
    try:
        return getattr(importlib.import_module(module), name)
    except (AttributeError, ImportError):
        return None


def is_x64_enabled() -> bool:
    return jax.dtypes.canonicalize_dtype(np.int64) == np.int64


@cache
def is_cuda(device: Any) -> bool:
    """`device_kind` does not tell: that of a V100 or a T4 starts with "Tesla"."""
    try:
        return device in jax.local_devices(backend="cuda")
    except RuntimeError:
        return False


def get_default_device() -> Any:
    """The device or platform name that the caller has made the default, or None."""
    return getattr(jax.config, "jax_default_device", None)


def allocate_uninitialized(shapes: Sequence[Any], is_cpu: bool) -> Sequence[Array]:
    """In a trace: arrays that nothing has written, so that on a CPU they take no memory yet."""
    if is_cpu and can_allocate_lazily():  # `lax.empty` writes zeros there.
        return _find_attribute(*_BUFFER_CALLBACK)(lambda *_: None, shapes)()
    return [lax.empty(shape.shape, shape.dtype) for shape in shapes]


def can_allocate_lazily() -> bool:
    """Whether a CPU array from `allocate_uninitialized` is only address space."""
    if not (function := _find_attribute(*_BUFFER_CALLBACK)):
        _warn_once(f"lacks {'.'.join(_BUFFER_CALLBACK)}")
    return bool(function)


def watch_compilation(add_span: Callable[[float, float], None]) -> None:
    """Report the start and end time of each tracing, lowering and compilation."""

    def filter_span(event: str, start_time: float, end_time: float, **_: Any) -> None:
        if event.startswith(_COMPILE_EVENT_PREFIX):
            add_span(start_time, end_time)

    if register := _find_attribute("jax.monitoring", "register_event_time_span_listener"):
        register(filter_span)
    else:
        _warn_once("does not report its compilation, so `seconds` and time limits include that")


def jit(function: Callable[..., Any], device: Any, options: Options, **settings: Any) -> Any:
    """`jax.jit` for one device, with those of the compiler options that XLA has."""
    sharding = _get_sharding(device)
    options = _filter_options(device, options)
    return jax.jit(
        function,
        in_shardings=sharding,
        out_shardings=sharding,
        compiler_options=dict(options),
        **settings,
    )


@cache
def _get_sharding(device: Any) -> Any:
    """An array tells it, since the constructor's name differs between releases."""
    with jax.ensure_compile_time_eval():
        return jax.device_put(np.int32(0), device).sharding


@cache
def _filter_options(device: Any, options: Options) -> Options:
    if not options or _accepts_options(device, options):
        return options
    accepted = tuple(option for option in options if _accepts_options(device, (option,)))
    names = ", ".join(name for name, value in options if (name, value) not in accepted)
    _warn_once(f"refuses the compiler option {names}")
    return accepted


def _accepts_options(device: Any, options: Options) -> bool:
    probe = jax.jit(lambda x: x, in_shardings=_get_sharding(device), compiler_options=dict(options))
    try:
        with jax.disable_jit(False):
            probe.lower(np.int32(0)).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


# Jaxprs


def _is_jaxpr(value: Any) -> bool:
    return hasattr(value, "eqns")


def _is_literal(variable: Any) -> bool:
    return hasattr(variable, "val")


def list_equations(jaxpr: Any) -> Iterator[Equation]:
    """Those of a jaxpr or of a sequence of them, and of the jaxprs inside."""
    if isinstance(jaxpr, tuple | list):
        for item in jaxpr:
            yield from list_equations(item)
    elif _is_jaxpr(jaxpr):
        for equation in jaxpr.eqns:
            yield equation
            yield from list_equations([*equation.params.values()])


def _has_body(equation: Equation) -> bool:
    return any(list_equations([*equation.params.values()]))


def trace(function: Callable[..., Any], *argument_types: Any) -> tuple[Jaxpr, Any]:
    """The jaxpr and the result's type. Small sorts and matrix products in it are inline."""
    jaxpr, result_type = jax.make_jaxpr(function, return_shape=True)(*argument_types)
    jaxpr = _rewrite_jaxpr(_INLINE_OPERATIONS, jaxpr)
    # A trace shares memory with NumPy tables, which their owner may overwrite.
    constants = [item if isinstance(item, Array) else np.array(item) for item in jaxpr.consts]
    return jaxpr.with_consts(constants), result_type


def evaluate_jaxpr(jaxpr: Jaxpr, *inputs: Any) -> list[Any]:
    if evaluate := _find_attribute("jax.core", "eval_jaxpr"):
        return evaluate(jaxpr, jaxpr.consts, *inputs)
    return _replay(_NO_REWRITE, jaxpr, inputs)


def get_constant_result(jaxpr: Jaxpr, index: int) -> Any:
    """The value of a result that depends on no input, or else None."""
    return getattr(jaxpr.outvars[index], "val", None)


def list_result_types(equations: Sequence[Equation]) -> list[Any]:
    return [variable.aval for equation in equations for variable in equation.outvars]


def list_callbacks(equations: Sequence[Equation]) -> tuple[Any, ...]:
    parameters = (equation.params for equation in equations)
    return tuple(named["callback"] for named in parameters if "callback" in named)


def get_callback_function(parameter: Any) -> Any:
    """The caller's function in a parameter of a callback, or else None."""
    return getattr(parameter, "callback_func", None)


def has_scalar_callback(equations: Sequence[Equation]) -> bool:
    """Whether the host is called in a way that `vmap` can only repeat for each lane."""
    for equation in equations:
        is_callback = "callback" in equation.params or equation.primitive.name == "debug_print"
        if is_callback and equation.params.get("vmap_method") not in _BATCHED_CALLBACKS:
            return True
    return False


_BATCHED_CALLBACKS = "broadcast_all", "expand_dims"


def estimate_lane_cost(jaxprs: Sequence[Jaxpr]) -> float:
    """The elements that each lane computes under `vmap`. With a loop or a callback, infinity."""
    cost = 0.0
    for equation in list_equations(jaxprs):
        name, has_body = equation.primitive.name, _has_body(equation)
        if (has_body and name not in _CALLS | {"cond"}) or _find_runtime_operation(equation):
            return np.inf
        # Under `vmap`, whatever a branch reads is copied for each lane.
        variables = equation.invars if name == "cond" else equation.outvars
        if name not in _VIEWS | _CALLS:
            cost += sum(variable.aval.size for variable in variables)
    return cost


def find_runtime_operation(equations: Sequence[Equation]) -> str | None:
    """The name of an operation for which XLA calls its runtime, and so compiles no native loop."""
    return next(filter(None, map(_find_runtime_operation, equations)), None)


def _find_runtime_operation(equation: Equation) -> str | None:
    name = equation.primitive.name
    if name in _INLINE_PRIMITIVES:
        return None
    if "callback" in equation.params or equation.effects:
        return name
    types = [variable.aval for variable in equation.invars]
    with jax.enable_x64(any(aval.dtype.itemsize > 4 for aval in types) or is_x64_enabled()):
        traced = jax.jit(lambda *operands: _bind(equation, operands)).trace(*types)
        operation = _RUNTIME_OPERATION.search(traced.lower(lowering_platforms=("cpu",)).as_text())
    if (
        operation
        and operation[1] in _INLINERS
        and name not in _INLINERS
        and not _has_body(equation)
    ):
        _warn_once(f"has an unknown primitive {name} for {operation[1]}")
    return operation and name


def digest_jaxprs(jaxprs: Any, serialize_value: Callable[[Any], Iterator[str | bytes]]) -> str:
    """A hash of what jaxprs compute. Their printed form leaves out constants."""
    digest = hashlib.sha256()

    def add_value(value: Any) -> None:
        if isinstance(value, tuple | list):
            add_text(f"{len(value)} items")
            for item in value:
                add_value(item)
        elif _is_jaxpr(value):
            add_value(list(getattr(value, "consts", ())))
            add_jaxpr(value)
        else:
            for part in serialize_value(value):
                add_text(part)

    def add_text(part: str | bytes) -> None:
        digest.update(part if isinstance(part, bytes) else part.encode() + b"\0")

    def add_jaxpr(jaxpr: Jaxpr) -> None:
        indices: dict[Any, int] = {}

        def add_variables(*variables: Any) -> None:
            for variable in variables:
                if _is_literal(variable):
                    add_value(variable.val)
                else:
                    add_text(str(indices.setdefault(variable, len(indices))))
                add_text(variable.aval.str_short())

        add_variables(*jaxpr.constvars, *jaxpr.invars)
        for equation in jaxpr.eqns:
            add_text(equation.primitive.name)
            # Derivative rules are new objects in every trace, and no run uses them.
            is_custom_derivative = equation.primitive.name.startswith(("custom_jvp", "custom_vjp"))
            for name, parameter in sorted(equation.params.items()):
                if not is_custom_derivative or name == "call_jaxpr":
                    add_value([name, parameter])
            add_variables(*equation.invars, *equation.outvars)
        add_variables(*jaxpr.outvars)

    add_value(jaxprs)
    return digest.hexdigest()


# Rewriting


class _Rewrite(NamedTuple):
    applies: Callable[[Equation], bool]
    apply: Callable[[Equation, list[Any]], Sequence[Any] | None]  # None keeps the equation


class _View(NamedTuple):
    """A large slice or reshape, which is computed only together with what reads it."""

    equation: Equation
    operands: list[Any]


def _bind(equation: Equation, operands: Sequence[Any], **changes: Any) -> list[Any]:
    primitive = equation.primitive
    parameters = primitive.get_bind_params(equation.params | changes)
    results = primitive.bind(*map(_compute_view, operands), **parameters)
    return results if primitive.multiple_results else [results]


def _compute_view(value: Any) -> Any:
    return _bind(*value)[0] if isinstance(value, _View) else value


def _replay(
    rewrite: _Rewrite, jaxpr: Jaxpr, inputs: Sequence[Any], constants: Sequence[Any] = ()
) -> list[Any]:
    return [*map(_compute_view, _replay_lazily(rewrite, jaxpr, inputs, constants))]


def _replay_lazily(
    rewrite: _Rewrite, jaxpr: Jaxpr, inputs: Sequence[Any], constants: Sequence[Any] = ()
) -> list[Any]:
    operands = [*(constants or jaxpr.consts), *inputs]
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), operands, strict=True))

    def read_values(variables: Sequence[Any]) -> list[Any]:
        return [item.val if _is_literal(item) else values[item] for item in variables]

    for equation in jaxpr.eqns:
        operands, parameters = read_values(equation.invars), equation.params
        bodies = {key: value for key, value in parameters.items() if _needs(rewrite, value)}
        results: Sequence[Any] | None = None
        if len(bodies) == 1 and equation.primitive.name in _CALLS:
            results = _replay_lazily(rewrite, next(iter(bodies.values())), operands)
        elif rewrite.applies(equation):
            results = rewrite.apply(equation, operands)
        if results is None:
            changes = {key: _rewrite_jaxpr(rewrite, body) for key, body in bodies.items()}
            results = _bind(equation, operands, **changes)
        values.update(zip(equation.outvars, results, strict=True))
    return read_values(jaxpr.outvars)


def _needs(rewrite: _Rewrite, jaxpr: Any) -> bool:
    return any(map(rewrite.applies, list_equations(jaxpr)))


def _rewrite_jaxpr(rewrite: _Rewrite, jaxpr: Any) -> Any:
    if type(jaxpr) is tuple:
        return tuple(_rewrite_jaxpr(rewrite, branch) for branch in jaxpr)
    if not _needs(rewrite, jaxpr):
        return jaxpr
    return jax.make_jaxpr(lambda *inputs: _replay(rewrite, jaxpr, inputs))(*jaxpr.in_avals)


def _rewrite_function(rewrite: _Rewrite, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        jaxpr, result_type = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = _replay(rewrite, jaxpr, jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(result_type), results)

    return call


_INLINERS: dict[str, Callable[..., Any]] = {
    "dot_general": lambda operands, named, aval: inlining.multiply(
        operands[0], operands[1], named["dimension_numbers"], aval.dtype
    ),
    "sort": lambda operands, named, _: inlining.sort(
        operands, named["dimension"], named["num_keys"]
    ),
    "top_k": lambda operands, named, aval: inlining.select_top(
        operands[0], named["k"], named["axis"] % aval.ndim
    ),
}


def _inline_operation(equation: Equation, operands: list[Any]) -> Sequence[Any] | None:
    name, arrays = equation.primitive.name, [*map(jax.numpy.asarray, operands)]
    try:
        with jax.numpy_dtype_promotion("standard"):
            return _INLINERS[name](arrays, equation.params, equation.outvars[0].aval)
    except KeyError as error:
        _warn_once(f"has no parameter {error} in the primitive {name}")
        return None


_NO_REWRITE = _Rewrite(lambda _: False, lambda *_: None)
_INLINE_OPERATIONS = _Rewrite(lambda item: item.primitive.name in _INLINERS, _inline_operation)


def separate_gathers(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` with each gather in a loop of its own, so that LLVM vectorizes the other loops."""

    def gather_alone(equation: Equation, operands: list[Any]) -> Sequence[Any]:
        table, indices = operands
        return lax.optimization_barrier(_bind(equation, [table, lax.optimization_barrier(indices)]))

    rewrite = _Rewrite(lambda equation: equation.primitive.name == "gather", gather_alone)
    return _rewrite_function(rewrite, function)


# Native loops


def compile_natively(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as one native function on a CPU. Its `jit` needs `CPU_OPTIONS`.

    Otherwise XLA's runtime dispatches each fused operation by itself, which takes far longer than
    a scalar operation does.
    """

    def call(*arguments: Any) -> Any:
        jaxpr, result_type = jax.make_jaxpr(function, return_shape=True)(*arguments)
        inputs = jax.tree.leaves(arguments)
        if find_runtime_operation([*list_equations(jaxpr)]):
            results = evaluate_jaxpr(jaxpr, *inputs)
        else:
            # XLA may move a visible table into the loops, and then abort on the unused parameter.
            tables = [
                lax.optimization_barrier(item) if np.size(item) > 8 else item
                for item in jaxpr.consts
            ]
            results = _mark_call(partial(_replay, _ISOLATE_LARGE, jaxpr, inputs, tables), True)
        return jax.tree.unflatten(jax.tree.structure(result_type), results)

    return call


def _mark_call(function: Callable[[], Any], is_native: bool) -> Any:
    add_attributes = _find_attribute("jax.experimental.xla_metadata", "xla_metadata_call")
    if not add_attributes:
        return function()
    attributes = {_NATIVE_ATTRIBUTE: str(is_native).lower(), "inlineable": "false"}
    return add_attributes(function, **attributes)()


def _is_large(variable: Any) -> bool:
    return variable.aval.size * variable.aval.dtype.itemsize >= _LARGE_BYTES


def _uses_large_array(equation: Equation) -> bool:
    is_barrier = equation.primitive.name == "optimization_barrier"
    return any(map(_is_large, equation.invars)) and not (is_barrier or _has_body(equation))


def _isolate_operation(equation: Equation, operands: list[Any]) -> Sequence[Any]:
    """XLA refuses the native function if a loop has two independent operations whose operands are
    large, however little of them they read. It does not count calls, and inlines them later.
    """
    if equation.primitive.name in _READS and _is_large(equation.outvars[0]):
        return [_View(equation, operands)]
    return _mark_call(partial(_bind, equation, operands), False)


_ISOLATE_LARGE = _Rewrite(_uses_large_array, _isolate_operation)
_native_verdicts: list[bool] = []


def has_native_loops() -> bool:
    """False once `verify_native_loops` has failed, or if jax cannot set the attribute."""
    if not _find_attribute("jax.experimental.xla_metadata", "xla_metadata_call"):
        _warn_once("lacks jax.experimental.xla_metadata.xla_metadata_call")
        return False
    return all(_native_verdicts)


def verify_native_loops(device: Any) -> None:
    """Find out, once, whether XLA heeds the attribute. It reports nothing, so this times a loop."""
    if _native_verdicts:
        return

    def count_down(count: Array) -> Array:
        def halve(value: Array) -> Array:
            return lax.while_loop(lambda value: value > 3, lambda value: value >> 1, value)

        return lax.fori_loop(np.int32(0), count, lambda n, total: total + halve(n), np.int32(0))

    def measure_seconds(compiled: Callable[[Any], Array], count: int) -> float:
        start_time = time.perf_counter()
        compiled(np.int32(count)).block_until_ready()
        return time.perf_counter() - start_time

    def is_faster(count: int) -> bool:
        native, plain = (min(measure_seconds(loop, count) for _ in range(3)) for loop in loops)
        return 4 * native < plain

    # The native loop is some 50 times faster. On busy cores, only a long one shows that.
    loops = [jit(loop, device, CPU_OPTIONS) for loop in (compile_natively(count_down), count_down)]
    is_native = any(map(is_faster, [2**11, 2**14, 2**17]))
    _native_verdicts.append(is_native)
    if not is_native:
        _warn_once(f"ignores the attribute {_NATIVE_ATTRIBUTE}")


_CACHE_READ_WARNING = r"Error reading persistent compilation cache entry for '([\w.-]+)'"


def discard_unreadable_cache_entries() -> None:
    """JAX warns of a truncated entry and compiles again, but never overwrites the entry."""
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        match = re.match(_CACHE_READ_WARNING, str(message))
        if not (match and _delete_cache_entries(match[1])):
            show_warning(message, *arguments, **keywords)

    warnings.filterwarnings("always", _CACHE_READ_WARNING)
    warnings.showwarning = handle_warning  # type: ignore[assignment]


def _delete_cache_entries(module_name: str) -> bool:
    """Returns whether there were any. JAX's warning names the function, but not the entry."""
    directory = Path(jax.config.jax_compilation_cache_dir)  # type: ignore[attr-defined]
    with suppress(OSError):
        paths = [*directory.glob(f"{module_name}-*-cache")]
        for path in paths:
            path.unlink(missing_ok=True)
        return bool(paths)
    return False
