"""A grammar as a machine, which reads a tree in prefix order and then evaluates it."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxals import xla
from jaxals.bits import Packed, lookup
from jaxals.engine.tuning import get_devices
from jaxals.errors import InputError, require_between
from jaxals.grammar.batch import BatchEvaluator, get_evaluator
from jaxals.grammar.declarations import describe_flags
from jaxals.grammar.evaluation import StackMachine
from jaxals.grammar.functions import TypedFunction
from jaxals.grammar.matching import apply_flags, merge_bounds, round_keys
from jaxals.grammar.productions import Production, ProductionTable
from jaxals.grammar.text import format_tree, parse_tree
from jaxals.grammar.values import is_traced
from jaxals.language import MAX_CELLS, OPEN, Language
from jaxals.machine import FAILED, RUNNING, SOLVED, Undecided
from jaxals.output_machine import ExpectedOutputs, OutputMachine


class GrammarTask(NamedTuple):
    """Examples as 32-bit words, so that 64-bit values do not depend on `jax_enable_x64`.

    Attributes:
        inputs: uint32 [example, input, word].
        outputs: uint32 [example, word], or None in the part that several tasks share.
        bounds: For outputs with floats, the two ends of each word's tolerance; otherwise None.
        accepts_undecided: Whether a tree that may be a solution counts as one. None is False.
    """

    inputs: Any
    outputs: Any
    bounds: Any = None
    accepts_undecided: Any = None


class GrammarState(NamedTuple):
    size: Array  # the nodes read so far
    missing_size: Array  # the fewest further nodes that complete the tree
    depth: Array  # of `roles`; -1 once the run is over without a new complete tree
    roles: Array  # a packed stack, with the role of each subtree that is still to be read
    tokens: Array  # packed
    emitted: Any  # in a multi-task search: the count of outputs, and the values on all examples


class Grammar(OutputMachine):
    """A machine whose programs are the trees of a typed grammar. Each node costs one step.

    Args:
        rules: Maps each nonterminal to its type and its list of productions. The first one is the
            start symbol. A type is a dtype, a `jax.ShapeDtypeStruct` or a pytree of those. A
            production is an input's name, a number, a `Constant`, or an `Operator` called with the
            nonterminals of its arguments. Tokens are numbered in this order.
        max_length: The most nodes in a tree.
        name: The name of the language, which stored files carry.
    """

    _can_decide: ClassVar[bool] = False  # whether `confirm` is more exact than the device

    def __init__(
        self,
        rules: Mapping[str, tuple[Any, Sequence[Any]]],
        *,
        max_length: int = 64,
        name: str = "grammar",
    ) -> None:
        require_between("max_length", max_length, 1, MAX_CELLS)
        self.table, self.max_length = ProductionTable(rules), max_length
        owners = np.array([each.nonterminal for each in self.productions])
        # One menu per nonterminal, and an empty one for a tree that is complete.
        menus = np.arange(len(rules) + 1)[:, None] == owners
        self._language = Language(name, self.table.names, max_length, menus=menus)
        self._role_menus = np.array([0, *(n for p in self.productions for n in p.arguments)], "i4")
        self._arities = np.array([len(each.arguments) for each in self.productions], np.int32)
        self._role_fields = Packed(max_length, len(self._role_menus).bit_length())
        self._token_fields = Packed(max_length, len(self.productions).bit_length())

    @property
    def language(self) -> Language:
        return self._language

    @property
    def productions(self) -> list[Production]:
        """Each token's `nonterminal`, the nonterminals of its `arguments`, and its `template`."""
        return self.table.productions

    def task(
        self,
        inputs: Mapping[str, Any],
        outputs: Any,
        *,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> GrammarTask:
        """The task of giving these outputs. A value that its type cannot hold is refused.

        A float matches if it is within `atol + rtol * abs(expected)` of the expected one. NaN
        matches NaN, and an infinity only itself.

        Args:
            inputs: The values of each input, with the examples on the first axis.
            outputs: The expected values, likewise.
            rtol: By default 5e-3 for float16, 1e-5 for float32 and 1e-12 for float64.
            atol: By default `rtol` times the median magnitude of the finite outputs other than 0.
        """
        table = self.table
        words = table.word_format.encode_examples(table.types[0], outputs, "outputs")
        bounds = table.matcher.create_bounds(table.types[0], words, rtol, atol)
        outputs, bounds = jax.tree.map(lambda array: array.view(np.uint32), (words, bounds))
        return GrammarTask(self._encode_inputs(inputs, len(words)), outputs, bounds)

    def compute_outputs(
        self, program: ArrayLike | str, inputs: Mapping[str, Any]
    ) -> tuple[Any, Any]:
        """The values of trees on each example, and where they are defined.

        It works under the caller's `jit` and `vmap`, and `grad` with respect to `inputs`. An
        undefined value is NaN, or 0 in a dtype without NaN.

        Args:
            program: One tree as text or tokens, or integers [..., cell]. The cells after a complete
                tree may hold `OPEN` or any token. A malformed row of an array is undefined on every
                example. A single malformed tree raises `InputError`, unless it is traced.
            inputs: The values of each input, with the examples on the first axis.

        Returns:
            Values and definedness, each as [..., example]. They are JAX arrays; or NumPy arrays for
            a single tree, and for 64-bit values while `jax_enable_x64` is off.
        """
        programs = self.parse(program) if isinstance(program, str) else program
        programs, table = self.language.convert_programs(programs), self.table
        if not programs.shape[-1]:
            raise InputError("program must be one complete tree of the grammar, but has no cells")
        is_too_wide = not xla.is_x64_enabled() and any(
            leaf.dtype.itemsize == 8 for leaf in table.types[0].leaves
        )
        batch_shape = programs.shape[:-1]
        with table.word_format.scope_x64(), jax.disable_jit(False):
            columns = self._convert_inputs(inputs)
            if is_single := not batch_shape and not is_traced(programs):
                programs = self.language.validate_program(programs)
                if not self._read_tree(programs):
                    raise InputError("program must be one complete tree of the grammar")
            evaluator = self._get_evaluator(returns_flags=False)
            outputs = evaluator.compute_outputs(programs.reshape(-1, programs.shape[-1]), columns)
            if is_traced(outputs) and is_too_wide:
                raise InputError("the outputs have 64 bits: turn on jax_enable_x64 to trace them")
            if not is_traced(outputs) and (is_single or is_too_wide):
                outputs = jax.tree.map(np.array, outputs)
            return jax.tree.map(lambda leaf: leaf.reshape(batch_shape + leaf.shape[1:]), outputs)

    def _get_evaluator(self, returns_flags: bool) -> BatchEvaluator:
        return get_evaluator(self.table, get_devices()[0].platform == "cpu", returns_flags)

    def _compare_outputs(self, programs: NDArray[np.int32], task: GrammarTask) -> tuple[Any, Any]:
        """On the host, as [program, example]: whether each value matches, and its flags."""
        table, word_format = self.table, self.table.word_format
        inputs, outputs, bounds = jax.tree.map(
            lambda words: np.ascontiguousarray(words).view(word_format.dtype), task[:3]
        )
        types = table.input_types.values()
        columns = list(map(word_format.decode_examples, types, inputs.swapaxes(0, 1)))
        with word_format.scope_x64(), jax.disable_jit(False):
            evaluator = self._get_evaluator(returns_flags=True)
            values, flags = jax.device_get(evaluator.compute_outputs(programs, columns))
        values = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), values)
        words = word_format.encode_examples(table.types[0], values, "the values")
        return table.matcher.match_values(words.reshape(*flags.shape, -1), outputs, bounds), flags

    def relax_task(self, task: GrammarTask, has_undecided: bool = False) -> GrammarTask:
        # A subclass's own `confirm` would take an undecided tree for one that has been checked.
        if not self.table.word_format.has_undecided_values or self._overrides_confirm():
            return task
        if not isinstance(task, GrammarTask):
            self.validate_task(task)
        return task._replace(accepts_undecided=np.bool_(self._can_decide or not has_undecided))

    def confirm(self, program: NDArray[np.int32], task: GrammarTask) -> bool | Undecided:
        if not self.table.word_format.has_undecided_values and task.bounds is None:
            return True
        tokens = self._read_tree(np.asarray(program))
        return bool(tokens) and self._judge_tree(tokens, task)

    def _overrides_confirm(self) -> bool:
        return type(self).confirm is not Grammar.confirm

    def _judge_tree(self, tokens: Sequence[int], task: GrammarTask) -> bool | Undecided:
        matches, flags = self._compare_outputs(self.language.validate_program(tokens)[None], task)
        if not apply_flags(matches, flags, accepts_undecided=True).all():
            return False
        return Undecided(describe_flags(flags.max())) if flags.any() else True

    def has_longer_programs(self) -> bool:
        return self.table.find_max_size() > self.max_length

    def _read_tree(self, program: NDArray[np.int32]) -> list[int]:
        """The tokens of the tree that a program starts with. Empty if it is malformed."""
        pending = [0]
        for size, token in enumerate(tokens := program.tolist(), 1):
            if token == OPEN or self.productions[token].nonterminal != pending.pop():
                break
            pending += reversed(self.productions[token].arguments)
            if not pending:
                return tokens[:size]
        return []

    def count_trees(self, size: int) -> int:
        """How many trees have exactly `size` nodes, and so the end of `all_programs`' indices.

        Args:
            size: The number of nodes.
        """
        require_between("size", size, 1, MAX_CELLS)
        return int(self.table.count_trees(size)[0, size])

    def list_leaf_values(self, inputs: ArrayLike) -> NDArray[Any]:
        """[example, leaf, word]: the inputs and then the constants, in the grammar's own words.

        Args:
            inputs: `GrammarTask.inputs`.
        """
        constants = self.table.constants
        words = np.ascontiguousarray(inputs).view(constants.dtype)
        return np.hstack([words, np.broadcast_to(constants, (len(words), *constants.shape))])

    def _convert_inputs(self, inputs: Mapping[str, Any], count: int | None = None) -> list[Any]:
        columns = []
        for name, value_type in self.table.input_types.items():
            if not hasattr(inputs, "keys") or name not in inputs:
                raise InputError(f"inputs must map {name!r} to its values")
            columns.append(value_type.convert_examples(inputs[name], f"input {name!r}"))
            if (length := len(jax.tree.leaves(columns[-1])[0])) != (count := count or length):
                raise InputError(f"input {name!r} has {length} examples, not {count}")
        return columns

    def _encode_inputs(self, inputs: Mapping[str, Any], count: int) -> NDArray[Any]:
        word_format, types = self.table.word_format, list(self.table.input_types.values())
        words = np.zeros((count, len(types), word_format.value_width), word_format.dtype)
        for index, column in enumerate(self._convert_inputs(inputs, count)):
            words[:, index] = word_format.encode_examples(types[index], column, "an input")
        return words.view(np.uint32)

    def validate_task(self, task: GrammarTask) -> None:
        width = self.table.constants.view(np.uint32).shape[1]
        count = len(task.outputs) if isinstance(task, GrammarTask) else 0
        expected = [(count, len(self.table.input_types), width), (count, width), (count, 2, width)]
        shapes = [np.shape(array) for array in task[:3] if array is not None] if count else []
        if not count or shapes != expected[: 2 + self.table.types[0].has_floats]:
            raise InputError("the task must come from the `task` method of this grammar")

    def reset(self, task: GrammarTask) -> GrammarState:
        roles, tokens = (
            jnp.zeros(fields.words, np.uint32) for fields in (self._role_fields, self._token_fields)
        )
        missing_size = min(self.table.min_sizes[0], MAX_CELLS + 1)
        counts = jnp.int32(0), jnp.int32(missing_size), jnp.int32(1)
        words = jnp.zeros(task.inputs.shape[0] * task.inputs.shape[2], np.uint32)
        emitted = (jnp.int32(0), words) if task.outputs is None else None
        return GrammarState(*counts, roles, tokens, emitted)

    def cell(self, state: GrammarState) -> Array:
        return state.size

    def list_arities(self) -> list[int]:
        return self._arities.tolist()

    def menu(self, state: GrammarState) -> Array:
        role = self._role_fields.get(state.roles, jnp.maximum(state.depth - 1, 0))
        nonterminal = lookup(self._role_menus, role)
        return jnp.where(state.depth > 0, nonterminal, len(self.table.nonterminals))

    def steps_needed(self, state: GrammarState, task: GrammarTask) -> Array:
        return state.missing_size

    def step(
        self, state: GrammarState, token: Array, task: GrammarTask
    ) -> tuple[GrammarState, Array, int]:
        state, can_grow = self._append_token(state, token)
        solves = self._count_matches(state, task, stops_early=True) == len(task.outputs)
        return state, jnp.where(can_grow, RUNNING, jnp.where(solves, SOLVED, FAILED)), 1

    def split_tasks(self, tasks: Sequence[GrammarTask]) -> ExpectedOutputs:
        for index, task in enumerate(tasks):
            self.validate_task(task)
            if not np.array_equal(task.inputs, tasks[0].inputs):
                raise InputError(f"tasks 0 and {index} have different inputs: use search_many")
        words = np.stack([np.ravel(task.outputs) for task in tasks])
        merged = None
        if tasks[0].bounds is not None:
            # Values within tolerances that overlap share a word, and `confirm` tells them apart.
            bounds = np.stack([np.swapaxes(task.bounds, 0, 1) for task in tasks])
            bounds = np.ascontiguousarray(bounds).reshape(len(tasks), 2, -1)
            merged, words = merge_bounds(bounds.view(self.table.word_format.dtype))
            merged, words = merged.view(np.uint32), words.view(np.uint32)
        inputs = GrammarTask(tasks[0].inputs, None, merged)
        return ExpectedOutputs(inputs, words, np.arange(len(tasks) + 1))

    def advance(
        self, state: GrammarState, token: Array, inputs: GrammarTask
    ) -> tuple[GrammarState, Array, int]:
        state, can_grow = self._append_token(state, token)

        def emit_values() -> tuple[Array, Array]:
            words, flags = lax.map(partial(self._evaluate_tree, state), inputs.inputs)
            words, is_valid = words.ravel(), (flags == 0).all()
            if inputs.bounds is not None:
                word_format = self.table.word_format
                with word_format.scope_x64():
                    rows = words.view(word_format.dtype).reshape(-1, word_format.value_width)
                    keys = self.table.matcher.compute_keys(rows).ravel()
                    keys, is_within = round_keys(keys, inputs.bounds.view(word_format.dtype))
                    words, is_valid = keys.view(np.uint32), is_valid & is_within
            return is_valid.astype(np.int32), words

        emitted = lax.cond(state.depth == 0, emit_values, lambda: state.emitted)
        return state._replace(emitted=emitted), jnp.where(can_grow, RUNNING, FAILED), 1

    def get_output(self, state: GrammarState) -> tuple[Array, Array]:
        return state.emitted

    def bound_output_steps(self, state: GrammarState, inputs: Any, output_count: Any) -> Array:
        return state.missing_size

    def _append_token(self, state: GrammarState, token: Array) -> tuple[GrammarState, Array]:
        """The new state, and whether its tree is incomplete and can be completed."""
        sizes = [min(size, MAX_CELLS + 1) for size in self.table.min_sizes]
        growths = [
            sum(sizes[n] for n in p.arguments) - sizes[p.nonterminal] for p in self.productions
        ]
        roles, last_role = state.roles, lookup(self._arities.cumsum(dtype=np.int32), token)
        for offset in range(self.table.max_arity):  # What is above the top is never read.
            roles = self._role_fields.set(roles, state.depth - 1 + offset, last_role - offset)
        missing_size = state.missing_size + lookup(np.array(growths, np.int32), token)
        # Lanes in lockstep are stepped past their end, and must not evaluate a tree then.
        fits = (state.depth > 0) & (state.size + missing_size < self.max_length)
        state = state._replace(
            size=state.size + 1,
            missing_size=missing_size,
            depth=jnp.where(fits, state.depth - 1 + lookup(self._arities, token), -1),
            roles=roles,
            tokens=self._token_fields.set(state.tokens, state.size, token),
        )
        return state, state.depth > 0

    def reward(self, state: GrammarState, task: GrammarTask) -> Array:
        """The fraction of the examples on which a complete tree is right."""
        match_count = self._count_matches(state, task, stops_early=False)
        return jnp.where(match_count == len(task.outputs), 1, match_count / len(task.outputs))

    def _count_matches(self, state: GrammarState, task: GrammarTask, stops_early: bool) -> Array:
        def can_continue(counts: tuple[Array, Array]) -> Array:
            example, match_count = counts
            has_examples = (state.depth == 0) & (example < len(task.outputs))
            return has_examples & (match_count == example) if stops_early else has_examples

        def check_example(counts: tuple[Array, Array]) -> tuple[Array, Array]:
            example, match_count = counts
            inputs, outputs, bounds = jax.tree.map(partial(lookup, index=example), task[:3])
            words, flags = self._evaluate_tree(state, inputs)
            word_format = self.table.word_format
            with word_format.scope_x64():
                rows = jax.tree.map(lambda x: x.view(word_format.dtype), (words, outputs, bounds))
                matches = self.table.matcher.match_values(*rows)
            accepts_undecided = False if task.accepts_undecided is None else task.accepts_undecided
            matches = apply_flags(matches, flags, accepts_undecided)
            return example + 1, match_count + matches.astype(np.int32)

        return lax.while_loop(can_continue, check_example, (jnp.int32(0), jnp.int32(0)))[1]

    def _evaluate_tree(self, state: GrammarState, inputs: Array) -> tuple[Array, Array]:
        """The words of the value on one example, and its flags."""
        words = jnp.concatenate([inputs, self.table.constants.view(np.uint32)])
        flags = jnp.zeros(len(words), np.uint8) if self.table.word_format.flag_mask else None
        functions = [partial(self._apply_function, function) for function in self.table.functions]
        machine = StackMachine(self.table, functions, (words, flags))
        words, flags = machine.evaluate_tree(
            machine.create_stack(self.max_length),
            partial(self._token_fields.get, state.tokens),
            jnp.where(state.depth == 0, state.size, 0),
        ).rows
        return words[0], jnp.uint8(0) if flags is None else flags[0]

    def _apply_function(self, function: TypedFunction, *rows: Any) -> tuple[Array, Any]:
        word_format, types = self.table.word_format, function.argument_types
        words, flags = zip(*rows[: len(types)], strict=True)
        with word_format.scope_x64():
            arguments = map(word_format.decode, types, (x.view(word_format.dtype) for x in words))
            value, result_flags = function(list(arguments), flags)
            return word_format.encode(function.result_type, value).view(np.uint32), result_flags

    def count_programs(self) -> int:
        return int(self.table.count_trees(self.max_length)[0].sum())

    def count_alike(self, programs: NDArray[np.int32], states: GrammarState) -> NDArray[Any]:
        return np.asarray(states.depth == 0, np.int64)

    def format(self, program: NDArray[np.int32]) -> str:
        return format_tree(self.productions, np.asarray(program).tolist())

    def parse(self, text: str) -> NDArray[np.int32]:
        tokens = parse_tree(self.productions, text)
        if len(tokens) > self.max_length:
            raise InputError(f"the tree has {len(tokens):,} nodes; the limit is {self.max_length}")
        return self.language.validate_program(np.array(tokens, np.int32))
