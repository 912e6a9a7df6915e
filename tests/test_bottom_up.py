"""Bottom-up search against brute force and top-down search, and its limits."""

import random

import jax.numpy as jnp
import numpy as np
import pytest

import jaxals
from jaxals.grammar import Grammar, Operator
from jaxals.operators import CORE_OPERATORS, INTEGER_OPERATORS
from jaxals.priors.interface import get_prior_for
from jaxals.solvers.bottom_up import bank, kernels
from jaxals.solvers.bottom_up.rules import RuleSet, list_token_costs
from jaxals.solvers.bottom_up.tiles import Block
from jaxals.solvers.search import DEFAULT_MAX_MEMORY
from tests.processes import run_script
from tests.reference.grammar import OPERATORS, list_trees, rank_solutions
from tests.slices import interrupt_after

LIBRARY = {**CORE_OPERATORS, **INTEGER_OPERATORS}
TYPES = ["int", "int", "bool"]  # of the nonterminals N0, N1 and N2
MAX_LENGTH = 7


def create_random_productions(generator):
    """(nonterminal, symbol, argument nonterminals). N1 often has one production, which is free."""

    def choose_operator(nonterminal, name):
        choices = {"int": [0, 0, 1], "bool": [2]}
        return nonterminal, name, tuple(generator.choice(choices[t]) for t in OPERATORS[name][1])

    names = generator.sample(["+", "-", "*", "mod", "abs", "ite"], generator.randint(2, 4))
    start = [choose_operator(0, name) for name in names]
    start += [(0, leaf, ()) for leaf in ["x", *generator.sample(["y", 0, 1, 2], 2)]]
    generator.shuffle(start)
    other = generator.choice([[(1, "y", ())], [(1, "+", (0, 0))], [(1, 2, ()), (1, "abs", (0,))]])
    connectives = generator.sample(["and", "not"], generator.randint(0, 2))
    return start + other + [choose_operator(2, name) for name in ["<=", *connectives]]


def create_grammar(productions, max_length=MAX_LENGTH):
    dtypes = {"int": np.int32, "bool": bool}
    rules = {f"N{n}": (dtypes[name], []) for n, name in enumerate(TYPES)}
    # Unreachable nonterminals hold every operator, so that all grammars share their kernels.
    rules |= {"int": (np.int32, [0]), "bool": (bool, [])}
    for name, (result, arguments, _) in OPERATORS.items():
        rules[result][1].append(LIBRARY[name](*arguments))
    for nonterminal, symbol, arguments in productions:
        production = LIBRARY[symbol](*(f"N{n}" for n in arguments)) if arguments else symbol
        rules[f"N{nonterminal}"][1].append(production)
    return Grammar(rules, max_length=max_length)


def create_prior(grammar, weights):
    padding = [1] * (grammar.language.tokens - len(weights))
    return jaxals.Prior.from_rows(grammar, {"instruction": weights + padding})


@pytest.mark.parametrize("seed", range(16))
def test_random_grammars_agree_with_brute_force_and_top_down(seed):
    generator = random.Random(seed)
    productions = create_random_productions(generator)
    grammar, example_count = create_grammar(productions), generator.choice([2, 5, 9, 40])
    inputs = {name: [generator.randint(-5, 5) for _ in range(example_count)] for name in "xy"}
    trees = list_trees(productions, inputs, MAX_LENGTH)
    behaviours = list(dict.fromkeys(values for _, values in trees))
    weight_choices = [1], [1], [1, 2, 4], [1, 2, 3, 9], np.linspace(0.02, 1).tolist()
    for index, choices in enumerate(weight_choices):
        weights = [generator.choice(choices) for _ in productions]
        prior, outputs = create_prior(grammar, weights), generator.choice(behaviours)
        task, expected = (
            grammar.task(inputs, outputs),
            rank_solutions(productions, weights, trees, outputs),
        )
        result = jaxals.search(grammar, task, prior)
        assert result.status == "solved"
        assert result.kt == pytest.approx(expected[0][0], abs=1e-4)
        tokens = tuple(result.program[: result.steps].tolist())
        assert tokens in [each for kt, each in expected if kt < expected[0][0] + 1e-4]
        if index < 2:  # Rounding cannot split the ties of a uniform prior.
            assert tokens == expected[0][1]
        if seed == 0:
            top_down = jaxals.search(grammar, task, prior, method="top-down")
            assert (top_down.text, top_down.kt, top_down.phase) == (
                result.text,
                result.kt,
                result.phase,
            )
    unreachable = grammar.task(inputs, [10**6 + 3] * example_count)
    assert jaxals.search(grammar, unreachable, prior).status == "exhausted"


LINEAR = [(0, leaf, ()) for leaf in ("x", "y", "z", 0, 1)] + [(0, name, (0, 0)) for name in "+-"]
CONDITIONAL = [*LINEAR, (0, "ite", (2, 0, 0)), (1, 0, ()), (2, "<=", (0, 0)), (2, "not", (2,))]
GRAMMAR = create_grammar(CONDITIONAL, max_length=32)
X, Y, Z = np.random.default_rng(0).integers(-50, 50, (3, 48))
DISTANCE, MAXIMUM, NOISE = (
    GRAMMAR.task({"x": X, "y": Y, "z": Z}, outputs)
    for outputs in (abs(X - Y), np.max([X, Y, Z], axis=0), np.arange(48) ** 2)
)


def get_answer(result):
    return result.status, result.text, result.kt, result.phase, result.search_steps


def test_search_steps_count_the_candidates():
    grammar = create_grammar(
        [(0, "x", ()), (0, 1, ()), (0, "+", (0, 0)), (1, 0, ()), CONDITIONAL[9]]
    )
    result = jaxals.search(grammar, grammar.task({"x": [3, 5]}, [5, 7]))
    # Stored: 2 leaves and 2 x 2 sums, of which 3 differ. Compared: those, and 2 x 3 sums of sums.
    assert (result.text, result.search_steps) == ("(+ x (+ 1 1))", (2 + 4) + (2 + 4 + 6))


def test_an_example_outside_the_first_subset_counts():
    ordered = np.sort([X, Y], axis=0)
    ordered[:, -1] = 9, 2
    task = GRAMMAR.task({"x": ordered[0], "y": ordered[1], "z": Z}, ordered.max(axis=0))
    assert jaxals.search(GRAMMAR, task).text == "(ite (<= x y) y x)"


def test_hash_collisions_and_growth_change_nothing(monkeypatch):
    expected = get_answer(jaxals.search(GRAMMAR, DISTANCE))
    assert expected[1] == "(ite (<= x y) (- y x) (- x y))"
    mix_hash = kernels._mix_hash
    monkeypatch.setattr(kernels, "_mix_hash", lambda *arguments: mix_hash(*arguments) & 7)
    # No other test has this tile size, and so none gets these kernels.
    sizes = bank.CPU._replace(capacities=(2**8, 2**10, 2**16), max_tile=32, scan_batch=100)
    monkeypatch.setattr(bank, "CPU", sizes)
    assert get_answer(jaxals.search(GRAMMAR, DISTANCE)) == expected


def test_several_devices_give_the_same_answer():
    script = """
import jax
jax.config.update("jax_num_cpu_devices", 2)
from tests.test_bottom_up import *
bank.CPU = bank.CPU._replace(scan_batch=100)
print(get_answer(jaxals.search(GRAMMAR, DISTANCE)))
"""
    assert run_script(script).stdout.strip() == str(get_answer(jaxals.search(GRAMMAR, DISTANCE)))


def test_limits():
    stopped = jaxals.search(GRAMMAR, DISTANCE, max_phase=30)
    assert (stopped.status, stopped.limits, stopped.ruled_out) == ("limit", ("max_phase",), 30)
    assert jaxals.search(GRAMMAR, DISTANCE, max_phase=32).solved  # Its Kt is 31.3.
    capped = jaxals.search(GRAMMAR, DISTANCE, max_steps=9)
    assert (capped.status, capped.limits) == ("exhausted", ("max_steps",))
    assert jaxals.search(GRAMMAR, NOISE, time_limit=1e-3).limits == ("time",)
    full = jaxals.search(GRAMMAR, NOISE, max_memory=10**6)
    assert (full.status, full.limits) == ("limit", ("memory",)) and "max_memory" in full.message
    assert full.ruled_out > 30


def test_a_finite_grammar_is_exhausted():
    grammar = create_grammar([(0, "+", (1, 1)), (1, "x", ()), CONDITIONAL[9]], max_length=1024)
    assert jaxals.search(grammar, grammar.task({"x": [1]}, [3])).status == "exhausted"


def test_a_checkpoint_resumes_with_the_same_answer(tmp_path):
    expected = get_answer(jaxals.search(GRAMMAR, DISTANCE))
    options = {"checkpoint": tmp_path / "checkpoint.json"}
    assert jaxals.search(GRAMMAR, DISTANCE, max_phase=12, **options).status == "limit"
    for slice_count in range(4, 100, 8):
        try:
            result = jaxals.search(
                GRAMMAR, DISTANCE, progress=interrupt_after(slice_count), **options
            )
            break
        except jaxals.Interrupted as interrupted:
            assert interrupted.result.ruled_out <= expected[2]
    assert slice_count > 12 and get_answer(result) == expected
    for other in {"method": "top-down"}, {"first": True}:
        with pytest.raises(jaxals.InputError, match="another search method"):
            jaxals.search(GRAMMAR, DISTANCE, **options, **other)


def test_search_many_matches_search():
    tasks = [DISTANCE, MAXIMUM]
    results = jaxals.search_many(GRAMMAR, tasks, max_phase=36)
    for task, result in zip(tasks, results, strict=True):
        assert get_answer(result) == get_answer(jaxals.search(GRAMMAR, task, max_phase=36))


def test_a_wrong_commutative_flag_gives_no_wrong_answer():
    subtract = Operator("-", jnp.subtract, commutative=True)
    grammar = Grammar({"I": (int, ["x", "y", subtract("I", "I")])})
    with pytest.raises(jaxals.MachineError, match="commutative"):
        jaxals.search(grammar, grammar.task({"x": X, "y": Y}, Y - X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "up"}, "method must be one of"),
        ({"method": "bottom-up", "top_k": 2}, "needs top_k=1"),
        ({"first": True, "top_k": 2}, "top_k must be 1"),
        ({"max_memory": 0}, "max_memory"),
        ({"max_phase": 0}, "max_phase"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(jaxals.InputError, match=message):
        jaxals.search(GRAMMAR, DISTANCE, **options)


def test_a_subclass_with_other_rules_is_searched_top_down():
    class WithoutZero(Grammar):
        def confirm(self, program, task):
            return 0 not in program

    grammar = WithoutZero({"I": (int, [0, "x"])})
    assert jaxals.search(grammar, grammar.task({"x": [0]}, [0])).text == "x"


def test_hits_that_fill_several_tiles_are_all_returned():
    rules = RuleSet(GRAMMAR, list_token_costs(get_prior_for(GRAMMAR, None)), has_goals=False)
    seeds = np.zeros((300, kernels.CHUNK_SIZE, rules.word_format.width), np.uint32)
    seeds[..., 0] = np.arange(300)[:, None] % 3
    store = bank.Bank(rules, seeds, 32, DEFAULT_MAX_MEMORY)
    addition = next(rule for rule in rules.productions if rule.is_symmetric)
    block = Block(addition, (range(300), range(300)))
    expected = [(a, b) for a in range(300) for b in range(300) if a % 3 + b % 3 == 2]
    for max_hits in 5000, 10**6:
        records = np.vstack([hits.records for hits in store.match([block], 2, max_hits=max_hits)])
        pairs = {(a, b) for a, b in records[:, kernels.ARGUMENTS :][:, :2].tolist()}
        assert len(pairs) == len(records) == min(max_hits, len(expected))
        assert pairs <= set(expected)
