"""The sequence machine and its exact interpreter, against the plain reference."""

import math
import random
from collections import Counter
from contextlib import suppress
from functools import cache

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxals
from jaxals import InputError, Status
from jaxals.machines import IntegerSequence, SequenceMachine, SequenceTable
from tests.reference import sequence as reference

MACHINE = SequenceMachine()
FACTORIAL = "loop(mul(x, y), x, 1)"
FACTORIALS = [math.factorial(n) for n in range(30)]
PRIMES = "compr(cond(sub(x, 1), 1, mod(add(loop(mul(x, y), sub(x, 1), 1), 1), x)), x)"
TWO_TO_THE_61 = "loop(add(x, x), mul(2, sub(loop(add(x, x), add(2, 2), 2), 2)), 2)"
MAX_STEPS = 6000


def draw_program(generator, depth):
    names = list(reference.ARITIES)
    name = generator.choice(names[:5] if not depth or generator.random() < 0.3 else names[5:])
    arguments = [draw_program(generator, depth - 1) for _ in range(reference.ARITIES[name])]
    return f"{name}({', '.join(arguments)})" if arguments else name


def draw_programs(count):
    generator = random.Random(0)
    texts = (draw_program(generator, 4) for _ in range(count))
    return [text for text in texts if reference.count_nodes(reference.parse_program(text)) <= 64]


def compute_defined_terms(text, count):
    evaluator, terms = reference.Evaluator(text, MAX_STEPS, max_bits=600), []
    with suppress(reference.UndefinedError, reference.LimitError, reference.MagnitudeError):
        while len(terms) < count:
            terms.append(evaluator.compute_term(len(terms)))
    return terms


def predict_outcome(text, terms, max_steps):
    """The status and the steps that the documentation gives for a run on the device."""
    fit_count = next((n for n, term in enumerate(terms) if abs(term) >= 2**62), len(terms))
    small_count = next((n for n, term in enumerate(terms) if abs(term) >= 2**48), len(terms))
    matched = terms[: fit_count + (fit_count < 8)]
    ending, steps, index = reference.run_on_device(text, matched, max_steps)
    is_solved = ending == "right" or (ending == "overflow" and index >= min(small_count, 8))
    status = Status.OUT_OF_STEPS if ending == "limit" else Status.FAILED
    return Status.SOLVED if is_solved else status, steps, ending


def test_runs_agree_with_the_reference(evaluation_schedule):
    endings = Counter()
    for index, text in enumerate([*draw_programs(400), FACTORIAL, PRIMES]):
        terms = compute_defined_terms(text, 20)
        terms += [3] * (20 - len(terms))
        if index % 4 == 3:
            terms[index % 19] += 2 ** (index % 37)  # The low or the high word differs.
        task = IntegerSequence(terms).task()
        outcome = jaxals.evaluate(MACHINE, task, MACHINE.parse(text), MAX_STEPS)
        *expected, ending = predict_outcome(text, terms, MAX_STEPS)
        assert [int(outcome.status), int(outcome.steps)] == expected, text
        endings[ending] += 1
    assert endings.keys() == {"right", "wrong", "undefined", "overflow", "limit"}


def test_exact_terms_and_python_source_agree_with_the_reference():
    sequence = IntegerSequence([0])
    for text in [*draw_programs(600), FACTORIAL, PRIMES]:
        program, expected = MACHINE.parse(text), compute_defined_terms(text, 12)
        assert sequence.compute_terms(program, range(len(expected))) == expected, text
        namespace = {}
        exec(sequence.generate_python(program), {}, namespace)
        assert [namespace["f"](n) for n in range(len(expected))] == expected, text


@pytest.mark.parametrize(
    "template",
    [
        "add({big}, sub({big}, x))",
        "add({big}, sub({big}, 1))",
        "sub(sub(1, {big}), {big})",
        "sub(sub(0, {big}), {big})",
        "mul({big}, 2)",
        "mul(sub({big}, 1), sub(0, 2))",
        "mul({big}, {big})",
        "mul({big}, mul(2, 2))",
        "div(sub(1, {big}), add(x, 2))",
        "mod({big}, sub(sub(0, 2), x))",
    ],
)
def test_values_overflow_exactly_at_62_bits(template):
    text = template.format(big=TWO_TO_THE_61)
    terms = reference.compute_terms(text, 2)
    outcome = jaxals.evaluate(MACHINE, IntegerSequence(terms).task(), MACHINE.parse(text))
    assert (outcome.status, outcome.steps) == predict_outcome(text, terms, MAX_STEPS)[:2]
    fits = abs(terms[0]) < 2**62
    assert int(outcome.state.term_count) == 2 * fits


def test_conforms_to_the_protocol():
    task = IntegerSequence(FACTORIALS).task()
    assert jaxals.check_machine(MACHINE, task, programs=[FACTORIAL], runs=128, length=128).solved


@cache
def list_solutions(terms, max_length, max_steps):
    """Brute force: (Kt, text) of each tree that gives the terms exactly and is a candidate."""
    machine, solutions = SequenceMachine(max_length), []
    for node_count in range(1, max_length + 1):
        for text, y_flags in reference.iterate_programs(node_count):
            status, steps, _ = predict_outcome(text, terms, max_steps)
            if status == Status.SOLVED and reference.compute_terms(text, len(terms)) == [*terms]:
                arities = [machine.list_arities()[t] for t in machine.parse(text)[:node_count]]
                bits, spare_count = 0.0, max_length - 1
                for arity, has_y in zip(arities, y_flags, strict=True):
                    choices = sum(each <= spare_count for each in reference.ARITIES.values())
                    bits, spare_count = bits + math.log2(choices - (not has_y)), spare_count - arity
                solutions.append((bits + math.log2(steps), text))
    return sorted(solutions)


def test_search_agrees_with_brute_force(schedule):
    machine, task = SequenceMachine(6), IntegerSequence(FACTORIALS).task()
    expected = list_solutions(tuple(FACTORIALS), 6, 1000)
    result = jaxals.search(machine, task, top_k=2, max_steps=1000)
    assert {each.text for each in result.solutions} == {text for _, text in expected[:2]}
    assert result.kt == pytest.approx(expected[0][0], abs=1e-3)


def test_census_counts_every_tree():
    machine, terms = SequenceMachine(5), tuple(range(0, 16, 2))
    census = jaxals.census(machine, IntegerSequence(terms).task(), max_steps=500)
    assert census.programs == sum(len(list(reference.iterate_programs(n))) for n in range(6))
    assert census.solutions == len(list_solutions(terms, 5, 500))


def test_a_candidate_that_is_wrong_past_64_bits_is_no_solution():
    machine, task = SequenceMachine(6), IntegerSequence([*FACTORIALS, 1]).task()
    assert jaxals.evaluate(machine, task, machine.parse(FACTORIAL)).status == Status.SOLVED
    assert jaxals.search(machine, task, max_steps=1000).status == "exhausted"


def test_solves_a_sequence_that_overflows_within_its_first_terms():
    terms = [2**2**n for n in range(10)]
    result = jaxals.search(SequenceMachine(6), IntegerSequence(terms).task(), max_steps=1000)
    assert result.text == "loop(mul(x, x), x, 2)"


def test_the_users_x64_setting_makes_no_difference():
    task, program = IntegerSequence(FACTORIALS).task(), MACHINE.parse(FACTORIAL)
    narrow = jaxals.evaluate(MACHINE, task, program)
    assert not jax.enable_x64.value
    with jax.enable_x64(True):
        wide = jaxals.evaluate(MACHINE, task, program)
    assert (wide.status, wide.steps) == (narrow.status, narrow.steps) == (Status.SOLVED, 846)


def test_a_run_fails_when_its_registers_run_out():
    def run_nested(depth):
        program = MACHINE.parse("add(" * depth + "x" + ", 0)" * depth)
        return jaxals.evaluate(MACHINE, IntegerSequence([0, 1, 2]).task(), program).status

    assert (run_nested(22), run_nested(23)) == (Status.SOLVED, Status.FAILED)


@pytest.mark.parametrize(
    ("text", "term_count"),
    [
        ("div(1, sub(2, x))", 2),
        ("compr(x, sub(0, x))", 1),
        ("compr(1, x)", 0),
        ("loop(mul(x, x), x, 2)", 14),  # 4,000 digits
        ("mod(loop(mul(x, x), x, 2), 2)", 16),  # 2^16 bits
        ("loop(x, loop(add(x, x), x, 1), 0)", 19),  # 10^6 nodes
    ],
)
def test_exact_terms_end_at_a_failure_or_a_limit(text, term_count):
    terms = IntegerSequence([0]).compute_terms(MACHINE.parse(text), range(100))
    assert len(terms) == term_count


def test_table_tasks_equal_single_tasks():
    rows = [FACTORIALS, [2**2**n for n in range(9)], [-(10**30), 1], list(range(200)), [-5]]
    table = SequenceTable.parse(
        "".join(f"A{n:06} ,{','.join(map(str, row))},\n" for n, row in enumerate(rows))
    )
    tasks = [IntegerSequence(row).task() for row in rows]
    np.testing.assert_equal(list(table), tasks)
    np.testing.assert_equal(MACHINE.split_tasks(table), MACHINE.split_tasks(tasks))
    assert table.fit_counts.tolist() == [21, 6, 0, 200, 1]
    assert table.select(table.fit_counts >= 8).names == ["A000000", "A000003"]
    assert [MACHINE.confirm(MACHINE.parse("x"), task) for task in table] == [0, 0, 0, 1, 0]


@given(st.randoms(use_true_random=True))
def test_text_round_trips(generator):
    text = draw_program(generator, 2)
    program = MACHINE.parse(text.upper().replace(", ", " ,\n"))
    assert MACHINE.format(program).replace("y", "0") == text.replace("y", "0")
    np.testing.assert_array_equal(MACHINE.parse(MACHINE.format(program)), program)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("add(x, 3)", "character 8: '3' is none of"),
        ("add(x)", "add takes 2 arguments, not 1"),
        ("add(x 1)", "expected ',' or"),
        ("add(x, 1", "lacks a closing"),
        ("x(1)", "x takes 0 arguments"),
        ("add", "add takes 2 arguments"),
        ("x x", "the program has ended"),
        ("add(" * 10**5, "more than 64 nodes"),
    ],
    ids=range(9),
)
def test_bad_text_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        MACHINE.parse(text)


def test_confirm_checks_the_terms_that_the_device_omits():
    program, terms = MACHINE.parse("x"), list(range(300))
    for wrong_index in 299, 200, 299, 128:
        wrong_terms = [term + (term == wrong_index) for term in terms]
        assert not MACHINE.confirm(program, IntegerSequence(wrong_terms).task())
        assert MACHINE.confirm(program, IntegerSequence(terms[:wrong_index]).task())
    assert MACHINE.confirm(program, IntegerSequence(terms).task())


def test_a_run_needs_no_implicit_dtype_promotion():
    task, program = IntegerSequence(FACTORIALS).task(), MACHINE.parse(FACTORIAL)
    with jax.numpy_dtype_promotion("strict"):
        state = MACHINE.reset(task)
        jax.eval_shape(MACHINE.step, state, program[0], task)
        assert MACHINE.steps_needed(state, task) == 64 + 8
