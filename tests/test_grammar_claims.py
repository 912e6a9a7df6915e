"""`solved` and `exhausted` with lazy operators, undecided values and finite languages."""

import random
from contextlib import suppress
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

import jaxals
from jaxals import Grammar, Operator
from jaxals.machines import Sygus
from jaxals.operators import CORE_OPERATORS
from jaxals.solvers.bottom_up import deciding
from jaxals.solvers.levin import LevinSearch
from tests.conftest import ROOT
from tests.reference import smtlib
from tests.reference.grammar import list_trees, rank_solutions
from tests.test_bottom_up import create_grammar
from tests.test_sygus import solve_text, write_problem

FAULTS = ROOT / "tests" / "faults"
METHODS = ["bottom-up", "top-down"]
GUARDED = [(0, "x", ()), (0, "y", ()), (0, "mod", (0, 0)), (0, "ite", (2, 0, 0)), (1, 0, ())]
GUARDED += [(2, "<=", (0, 1)), (2, "and", (2, 2)), (2, "not", (2,))]
INPUTS = {"x": [7, 6, 0, 9, -4, 5], "y": [0, 3, 5, 4, 0, 7]}


def search_file(name, **options):
    sygus = Sygus.read(FAULTS / name, max_length=32)
    return jaxals.search(sygus.machine, sygus.task(), **options)


def test_guarded_divisions_agree_with_brute_force():
    grammar, trees = create_grammar(GUARDED, max_length=13), list_trees(GUARDED, INPUTS, 13)
    behaviours = sorted({values for _, values in trees})
    guarded_count = 0
    for outputs in random.Random(0).sample(behaviours, 12):
        kt, tokens = rank_solutions(GUARDED, [1] * len(GUARDED), trees, outputs)[0]
        guarded_count += 2 in tokens
        task = grammar.task(INPUTS, outputs)
        for method in METHODS:
            result = jaxals.search(grammar, task, method=method)
            assert (result.status, result.kt) == ("solved", pytest.approx(kt, abs=1e-4))
            assert tuple(result.program[: result.steps]) == tokens
        first = jaxals.search(grammar, task, first=True)
        assert (tuple(first.program[: first.steps].tolist()), outputs) in trees
    assert guarded_count >= 6


def test_deduction_builds_decision_trees_from_partial_terms():
    productions = [*GUARDED[:5], (0, "+", (0, 0)), (0, "*", (0, 0)), (2, "<=", (0, 0)), (0, 0, ())]
    grammar = create_grammar(sorted(productions, key=lambda row: row[0]), max_length=64)
    x, y = np.random.default_rng(0).integers(0, 9, (2, 60))
    remainders = x % np.maximum(y, 1)
    outputs = np.where(y == 0, x * x + x, np.where(remainders == 0, x * y + y, x + remainders))
    result = jaxals.search(grammar, grammar.task({"x": x, "y": y}, outputs), first=True)
    values, is_defined = grammar.compute_outputs(result.program, {"x": x, "y": y})
    assert "mod" in result.text and is_defined.all() and (values == outputs).all()


def test_a_users_conditional_evaluates_one_branch():
    log = Operator("log", jnp.log, is_defined=lambda a: a > 0)
    strict = Operator("if-positive", lambda test, a, b: jnp.where(test > 0, a, b))
    lazy = replace(
        strict, is_determined=lambda known, test, *_: known[0] & jnp.where(test > 0, *known[1:])
    )
    for conditional, expected in (strict, [False, True]), (lazy, [True, True]):
        grammar = Grammar({"E": (float, ["x", log("E"), conditional("E", "E", "E")])})
        _, is_defined = grammar.compute_outputs("(if-positive x (log x) x)", {"x": [-1, 2]})
        assert is_defined.tolist() == expected


@pytest.mark.parametrize("method", METHODS)
def test_sygus_conditionals_are_lazy(method):
    result = search_file("nested-ite.sl", method=method)
    assert (result.status, result.text) == ("solved", "(ite (= y 0) 0 (ite (= (mod x y) 0) 1 0))")


@pytest.mark.parametrize(
    ("term", "outputs"),
    [
        ("(or (= y 0) (= (mod x y) 0))", [True, True, False]),
        ("(or (= (mod x y) 0) (= y 0))", [True, True, False]),
        ("(and (not (= y 0)) (= (mod x y) 0))", [False, True, False]),
        ("(=> (not (= y 0)) (= (mod x y) 0))", [True, True, False]),
        ("(and (= y 0) (= (mod x y) 0))", [None, False, False]),
    ],
)
def test_sygus_connectives_are_lazy(term, outputs):
    rules = "(or B B) (and B B) (=> B B) (not B) (= y 0) (= (mod x y) 0)"
    text = (
        f"(synth-fun f ((x Int) (y Int)) Bool ((B Bool ({rules})))) (constraint (= (f 1 1) true))"
    )
    grammar, inputs = Sygus.parse(text).machine, {"x": [7, 6, 7], "y": [0, 3, 3]}
    values, is_defined = grammar.compute_outputs(term, inputs)
    assert np.where(is_defined, values, None).tolist() == outputs
    verdict = grammar.confirm(grammar.parse(term), grammar.task(inputs, values))
    assert verdict is (None not in outputs)


@pytest.mark.parametrize("options", [{}, {"method": "top-down"}, {"first": True}], ids=str)
def test_a_term_that_overflows_is_decided_exactly(options):
    result = search_file("overflow-exhausted.sl", **options)
    assert (result.text, result.undecided_reason) == ("(> (* x x) x)", None)
    assert result.solved != ("first" in options)


def test_run_accepts_a_term_that_overflows(cli):
    outcome = cli("run", "sygus", FAULTS / "overflow-exhausted.sl", "--program", "(> (* x x) x)")
    assert outcome.code == 0


def write_remainder_problem():
    examples = [(x, y, x * x % y) for x, y in [(4 * 10**9, 1009), (5 * 10**9 + 3, 97), (12, 5)]]
    return write_problem("x y (* Start Start) (mod Start Start)", *examples)


def test_a_larger_term_is_not_solved_if_a_smaller_one_overflows(monkeypatch, cli, tmp_path):
    result = solve_text(write_remainder_problem())
    assert (result.status, result.text) == ("solved", "(mod (* x x) y)")
    monkeypatch.setattr(deciding, "MAX_DECIDED_PHASE", 1)
    (tmp_path / "f.sl").write_text(write_remainder_problem())
    report = cli("solve", "sygus", tmp_path / "f.sl", "--max-length", 64, "--json").json
    assert (report["status"], report["steps"], report["limits"]) == ("feasible", 7, ["undecided"])
    assert report["ruled_out"] == report["undecided_kt"] <= result.kt + 1e-4
    assert report["undecided_reason"] == "overflow" and "overflow" in report["message"]


def test_large_values_and_zeros_agree_with_exact_brute_force():
    text = write_remainder_problem()
    grammar, generator = Sygus.parse(text, 64).machine, random.Random(0)
    programs = [tree for n in (1, 3, 5, 7) for tree in np.asarray(jaxals.all_programs(grammar, n))]
    terms, solved_count = list(map(grammar.format, programs)), 0
    while solved_count < 8:
        rows = [generator.choices([0, 3, 11, 2**32, 4 * 10**9 + 7], k=2) for _ in range(3)]
        columns = [[evaluate_exactly(term, *row) for row in rows] for term in terms]
        outputs = generator.choice(columns)
        if all(value is not None and value < 2**63 for value in outputs):
            task = grammar.task(dict(zip("xy", zip(*rows, strict=True), strict=True)), outputs)
            result = jaxals.search(grammar, task)
            assert result.text == terms[columns.index(outputs)]
            assert result.solved or result.undecided_reason == "division by zero"
            solved_count += result.solved


def evaluate_exactly(term, x, y):
    def evaluate(node):
        if not isinstance(node, list | tuple):
            return {"x": x, "y": y}[node]
        left, right = map(evaluate, node[1:])
        if node[0] == "*" and 0 in (left, right):
            return 0
        if None in (left, right):
            return None
        return left * right if node[0] == "*" else left % right if right else None

    return evaluate(smtlib.parse(term)[0])


def test_the_host_agrees_with_the_reference_on_random_terms():
    binary = " ".join(f"({name} Start Start)" for name in ("+", "-", "*", "div", "mod"))
    tests = " ".join(f"({name} Start Start)" for name in ("<", "<=", ">", ">=", "=", "distinct"))
    tests += " ".join(f"({name} B B)" for name in ("and", "or", "xor", "=>"))
    rules = f"(B Bool ({tests} (not B) (bvult #x3 (ite B #x9 #x1))))"
    start = f"x y (- 3) {binary} (- Start) (abs Start) (ite B Start Start)"
    grammar = Sygus.parse(write_problem(start, (0, 0, 0), rules=rules)).machine
    generator, checked_count = random.Random(0), 0
    for size in [*range(1, 21)] * 15:
        index = generator.randrange(grammar.count_trees(size))
        (program,) = np.asarray(jaxals.all_programs(grammar, size, index, index + 1))
        x, y = generator.choices([-(2**62), -7, 2, 5 * 10**9 + 1], k=2)
        with suppress(ZeroDivisionError):
            value = smtlib.evaluate(smtlib.parse(grammar.format(program))[0], {"x": x, "y": y})
            for output in (value, value + 1) if abs(value) < 2**62 else (0,):
                verdict = grammar.confirm(program, grammar.task({"x": [x], "y": [y]}, [output]))
                assert verdict is (output == value)
            checked_count += 1
    assert checked_count > 200


def test_a_division_by_zero_that_cannot_be_decided_is_named():
    text = write_problem("(- (div x y) (div x y))", (7, 0, 0), (7, 1, 0))
    result = solve_text(text, max_length=8)
    assert (result.status, result.limits) == ("limit", ("undecided",))
    assert "division by zero" in result.message and result.ruled_out < 3


DOUBLE = Operator("double", lambda a: 2 * a, is_representable=lambda a: a < 64)
BYTES = Grammar(
    {"I": (np.int8, ["x", DOUBLE("I"), Operator("mod3", lambda a: a % 3)("I")])}, max_length=6
)


@pytest.mark.parametrize("method", METHODS)
def test_a_users_capacity_is_reported(method, tmp_path):
    def search(outputs, **options):
        return jaxals.search(BYTES, BYTES.task({"x": [70, 2]}, outputs), method=method, **options)

    assert search([1, 2]).solved and search([5, 5]).status == "exhausted"
    result = search([2, 1])  # (mod3 (double x)) fits in exact arithmetic.
    assert (result.status, result.text) == ("feasible", "(mod3 (double (mod3 x)))")
    assert result.ruled_out == pytest.approx(4 * np.log2(3), abs=1e-3)
    result.save(tmp_path / "result.json")
    assert jaxals.Result.load(tmp_path / "result.json", BYTES).message == result.message
    for options in {}, {"first": True}, *[{"checkpoint": tmp_path / "checkpoint.json"}] * 2:
        result = search([100, 4], **options)
        assert (result.status, result.undecided_reason) == ("limit", "overflow")
    assert not jaxals.evaluate(BYTES, BYTES.task({"x": [70]}, [-116]), [1, 0]).solved


def test_the_other_searches_report_a_capacity():
    tasks = [BYTES.task({"x": [70, 2]}, outputs) for outputs in ([1, 2], [2, 1])]
    result = jaxals.search(BYTES, tasks[0], top_k=50)
    assert result.solved and "undecided" in result.limits
    assert max(solution.kt for solution in result.solutions) <= result.undecided_kt + 1e-4
    assert [r.status for r in jaxals.search_multi_task(BYTES, tasks)] == ["solved", "feasible"]
    combined = jaxals.AllOf(BYTES)
    assert jaxals.search(combined, combined.task(tasks[1:] * 2)).limits == ("undecided",)
    history = jaxals.learn(BYTES, tasks[1:], gamma=0.5, epochs=2).history
    assert history[1].result.kt < history[0].result.kt


@pytest.mark.parametrize("method", METHODS)
def test_a_finite_language_is_not_blamed_on_the_length(method):
    result = search_file("finite-grammar-1.sl", method=method)
    assert (result.status, result.limits) == ("exhausted", ("language",))
    assert "cells" not in result.message and "whole language" in result.message


def test_only_a_length_limit_that_excludes_a_tree_is_named():
    productions = [(0, "x", ()), (0, "abs", (0,)), (1, 0, ()), (2, "<=", (0, 0))]
    for extra, limit in ([], "language"), ([(0, "+", (0, 0))], "length"):
        grammar = create_grammar(productions + extra)
        assert jaxals.search(grammar, grammar.task({"x": [-2]}, [1])).limits == (limit,)


def test_a_first_solution_has_no_subtree_without_effect():
    """The greedy cover of this truth table has operands that later ones make redundant."""
    connectives = [
        CORE_OPERATORS[name](*"B" * n) for name, n in [("and", 2), ("or", 2), ("not", 1)]
    ]
    grammar = Grammar({"B": (bool, [*"abcdef", *connectives])}, max_length=256)
    table = np.random.default_rng(3).random((7, 60)) < 0.5
    *columns, outputs = table[:, np.unique(table[:6], axis=1, return_index=True)[1]]
    inputs = dict(zip("abcdef", columns, strict=True))
    result = jaxals.search(grammar, grammar.task(inputs, outputs), first=True)

    def list_reductions(term):
        for index, child in enumerate(term[1:] if isinstance(term, list) else [], 1):
            yield child
            yield from ([*term[:index], new, *term[index + 1 :]] for new in list_reductions(child))

    def is_solution(term):
        rows = (dict(zip("abcdef", row, strict=True)) for row in np.transpose(columns).tolist())
        return [smtlib.evaluate(term, row) for row in rows] == outputs.tolist()

    (term,) = smtlib.parse(result.text)
    assert is_solution(term) and not any(map(is_solution, list_reductions(term)))


def test_a_first_solution_of_top_down_search_is_simplified(monkeypatch):
    get_result, program = LevinSearch.get_result, BYTES.parse("(mod3 (mod3 (mod3 x)))")
    monkeypatch.setattr(
        LevinSearch,
        "get_result",
        lambda *arguments: replace(
            get_result(*arguments), status="feasible", program=program, steps=4
        ),
    )
    result = jaxals.search(BYTES, BYTES.task({"x": [7, 2]}, [1, 2]), method="top-down", first=True)
    assert (result.text, result.steps) == ("(mod3 x)", 2)
    assert result.kt == pytest.approx(2 * np.log2(3) + 1, abs=1e-3)
