"""SyGuS files that state examples in other ways than as plain equations."""

import itertools
import random
import time

import pytest

from jaxals import InputError
from jaxals.machines import Sygus
from tests.processes import FAULTS
from tests.reference import smtlib
from tests.test_sygus import write_problem

SYNTH_FUN = "(synth-fun f ((x Int)) Int ((I Int)) ((I Int (x 1 (+ I I)))))"


@pytest.mark.parametrize(
    ("name", "program"),
    [
        ("after-check-synth-1", "(bvadd v (bvadd v v))"),
        ("predicate-example-1", "(< a b)"),
        ("conjunction-1", "(+ n n)"),
        ("unused-variable-1", "(+ n (+ n 1))"),
        ("metadata-command-1", "(+ n 1)"),
        ("reserved", "(+ |as| (+ |forall| |!|))"),
    ],
)
def test_a_file_that_the_standard_allows_is_solved(cli, name, program):
    report = cli("solve", "sygus", FAULTS / f"{name}.sl", "--json").json
    assert (report["status"], report["program"]) == ("solved", program)


@pytest.mark.parametrize(
    "commands",
    [
        "(constraint (= 2 (f 1))) (constraint true) (constraint (= (f 3) (+ 2 4) 6))",
        "(constraint (= (f (ite (= (bvadd #xf #x2) #x1) 1 (div 1 0))) 2))"
        f"(constraint (= (f 3) (div (* 6 {2**62}) {2**62})))",
        "(constraint (not (or (distinct (f 1) 2) (not (= (f (* 3 1)) 6)))))",
        "(constraint (and (and (! (= (f 1) 2) :named a)) (let ((v 3)) (= (f v) (+ v v)))))",
        "(define-fun ok ((v Int)) Bool (= (f v) (* 2 v))) (constraint (and (ok 1) (ok 3)))",
        "(declare-var s String) (declare-var x Int) (constraint (and (= (f 1) 2) (= (f 3) 6)))",
        '(set-info :source |a\n) ; b|) (set-info :note "a ""(b"" ;") (set-option :seed 1)'
        "(set-feature :grammars true) (constraint (= (f 1) 2)) (constraint (= (f 3) 6))"
        "(check-synth) (define-fun f ((x String)) Int 0) (check-synth) (exit) (constraint false)",
    ],
)
def test_equivalent_constraints_give_the_same_examples(commands):
    assert Sygus.parse(SYNTH_FUN + commands).specification.examples == {(1,): 2, (3,): 6}


@pytest.mark.parametrize("definition", ["(define-sort S () Int)", "(define-sort S Int)"])
def test_a_defined_sort_is_its_definition(definition):
    text = f"{SYNTH_FUN} (constraint (= (f 1) 2))"
    renamed = definition + text.replace("Int", "S")
    assert Sygus.parse(renamed).specification == Sygus.parse(text).specification


def generate_formula(generator, depth):
    if not depth or generator.random() < 0.2:
        return generator.choice(["true", "false", "(p 0)", "(p 1)", "(p 2)"])
    name = generator.choice(["not", "and", "or", "xor", "=>", "=", "distinct", "ite"])
    count = {"not": 1, "ite": 3}.get(name) or generator.choice([2, 2, 2, 3])
    return f"({name} {' '.join(generate_formula(generator, depth - 1) for _ in range(count))})"


def test_examples_are_equivalent_to_their_formula():
    generator, accepted_count = random.Random(0), 0
    header = "(synth-fun p ((x Int)) Bool ((B Bool)) ((B Bool (true)))) (constraint (p 9))"
    for _ in range(1000):
        formula = generate_formula(generator, 3)
        tables = [*itertools.product([0, 1], repeat=3)]
        body = "(ite (= x 0) (= {} 1) (ite (= x 1) (= {} 1) (ite (= x 2) (= {} 1) true)))"
        text = f"{header} (constraint {formula})"
        try:
            examples = Sygus.parse(text).specification.examples
        except InputError as error:
            if "is not an example" not in str(error):
                assert not any(smtlib.satisfies(text, body.format(*table)) for table in tables)
            continue
        accepted_count += len(examples) > 1
        for table in tables:
            fits = all(examples.get((x,), value) == value for x, value in enumerate(table))
            assert fits == smtlib.satisfies(text, body.format(*table))
    assert accepted_count > 150


def test_a_definition_with_reserved_words_is_valid_smt_lib():
    pytest.importorskip("cvc5", reason="cvc5 comes with the `test` extra")
    from experiments.cvc5_solver import run_script

    names = ["|as|", "|let|", "|_|", "|par|", "|assert|", "|match|", "|x|"]
    parameters = " ".join(f"({name} Int)" for name in names)
    sygus = Sygus.parse(
        f"(synth-fun |NUMERAL| ({parameters}) Int ((I Int)) ((I Int ((+ {' '.join(names)})))))"
        "(constraint (= (|NUMERAL| 1 2 3 4 5 6 7) 28))"
    )
    definition = sygus.format_definition(sygus.machine.parse(f"(+ {' '.join(names[:-1])} x)"))
    query = "(assert (distinct (|NUMERAL| 1 2 3 4 5 6 7) 28)) (check-sat)"
    assert run_script(f"(set-logic ALL) {definition} {query}", is_sygus=False) == "unsat\n"


def measure_reading(text):
    start_time = time.process_time()
    try:
        Sygus.parse(text)
    except InputError as error:
        assert "the limit" in str(error)
    return time.process_time() - start_time


@pytest.mark.parametrize(
    "generate_text",
    [
        lambda numbers: "".join(f"(define-fun g{n}()Int 1)" for n in numbers),
        lambda numbers: "".join(f"(declare-var v{n} Int)" for n in numbers),
        lambda numbers: "".join(f"(define-sort S{n}()Int)" for n in numbers),
    ],
    ids=["define-fun", "declare-var", "define-sort"],
)
def test_reading_takes_linear_time(generate_text):
    small, large = (
        measure_reading(write_problem("x", (1, 2, 1), preamble=generate_text(range(count))))
        for count in (2000, 32000)
    )
    assert large < 3 * 16 * small


def test_a_large_grammar_is_refused_as_fast_as_it_is_tokenized():
    rules = " ".join(f"(N{n} Int (N{(n + 1) % 100} {n} Start))" for n in range(100))
    numerals = " ".join(map(str, range(30000)))
    text = write_problem(f"N0 {numerals}", (1, 2, 1), rules=rules)
    baseline = write_problem("x", (1, 2, 1), preamble=f"(set-info :numerals ({numerals}))")
    assert measure_reading(text) < 5 * measure_reading(baseline)


def test_a_long_conjunction_has_no_limit_of_its_own():
    equations = " ".join(f"(= (f {n}) {n})" for n in range(8000))
    sygus = Sygus.parse(f"{SYNTH_FUN} (constraint (and {equations}))")
    assert len(sygus.specification.examples) == 8000
