"""SyGuS files: what is read, what is refused, and whether solutions meet the constraints."""

import math
import time

import jax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxals
from jaxals import InputError
from jaxals.machines import Sygus
from jaxals.machines.sygus.syntax import MAX_CHARACTERS
from tests.conftest import ROOT
from tests.reference import smtlib

DISTANCE, AVERAGE = (ROOT / "jaxals/data" / name for name in ("distance.sl", "average.sl"))


def write_problem(productions, *examples, sort="Int", preamble="", rules=""):
    """Version 1, with the preamble on line 2, the grammar on line 4 and examples from line 5."""
    lines = [
        "(set-logic ALL)",
        preamble,
        f"(synth-fun f ((x {sort}) (y {sort})) {sort}",
        f"  ((Start {sort} ({productions})) {rules}))",
        *(f"(constraint (= (f {x} {y}) {output}))" for x, y, output in examples),
        "(check-synth)",
    ]
    return "\n".join(lines)


def solve_text(text, **options):
    sygus = Sygus.parse(text, options.pop("max_length", 64))
    result = jaxals.search(sygus.machine, sygus.task(), **options)
    assert result.text is None or smtlib.satisfies(text, result.text)
    return result


def test_solve_finds_the_least_kt_with_64_bit_values(cli):
    code, report = (outcome := cli("solve", "sygus", AVERAGE, "--json")).code, outcome.json
    assert (code, report["status"], report["steps"]) == (0, "solved", 8)
    assert report["kt"] == pytest.approx(8 * math.log2(7) + math.log2(8), abs=1e-3)
    assert smtlib.satisfies(AVERAGE.read_text(), report["program"])
    assert smtlib.parse(report["definition"])[0][-1] == smtlib.parse(report["program"])[0]
    assert not jax.enable_x64.value

    run = cli("run", "sygus", AVERAGE, "--program", report["program"], "--json").json
    assert (run["status"], run["kt"]) == ("solved", pytest.approx(report["kt"], abs=1e-3))
    wrong = cli("run", "sygus", AVERAGE, "--program", "(half (bvadd x y))", "--trace", "--json")
    assert wrong.code == 1 and [row["state"][-1] for row in wrong.json["trace"]] == [*"1210"]
    assert cli("run", "sygus", AVERAGE, "--program", "(bvmul x y)").code == 2


def test_first_returns_a_feasible_solution(cli):
    outcome = cli("solve", "sygus", AVERAGE, "--first", "--json")
    assert (outcome.code, outcome.json["status"]) == (0, "feasible")
    assert smtlib.satisfies(AVERAGE.read_text(), outcome.json["program"])


def test_learn_needs_one_grammar(cli):
    assert cli("learn", "sygus", AVERAGE, AVERAGE, "--share", 1, "--json").json["solved"] == 2
    outcome = cli("learn", "sygus", AVERAGE, DISTANCE)
    assert outcome.code == 2 and "different grammars" in outcome.err


def test_a_wrapped_integer_is_no_solution():
    """In 64 bits, x * x is 0 and y + y is -2."""
    for example in [(2**32, 1, 0), (1, 2**63 - 1, "(- 2)")]:
        text = write_problem("x y (+ Start Start) (* Start Start)", example)
        assert solve_text(text, max_length=7).status == "exhausted"


def test_a_division_by_zero_counts_only_in_a_branch_that_is_not_taken():
    examples = (7, 0, 0), (9, 2, 4), ("(- 9)", 4, "(- 3)")
    assert solve_text(write_problem("(div x y)", *examples)).program is None
    text = write_problem("y (div x y) (ite (= y 0) Start Start)", *examples)
    assert solve_text(text).text == "(ite (= y 0) y (div x y))"


def test_nested_productions_chains_and_variable_classes():
    text = write_problem(
        "Leaf (step Start) ((_ zero_extend 4) ((_ extract 7 4) (bvadd x Leaf))) Leaf",
        ("#xf3", "#x21", "#x03"),
        ("#b00010000", "(_ bv64 8)", "#x0B"),
        sort="(BitVec 8)",
        preamble="(define-fun one () (BitVec 8) #x01) (define-fun step ((v (BitVec 8))) (BitVec 8) "
        "(let ((w (BitVec 8) (bvadd v v))) (bvadd w one)))",
        rules="(Leaf (BitVec 8) ((Variable (BitVec 8)) one Start))",
    )
    result = solve_text(text)
    assert result.text == "(step ((_ zero_extend 4) ((_ extract 7 4) (bvadd x y))))"
    # Three choices among five productions, and six nodes.
    assert result.kt == pytest.approx(3 * math.log2(5) + math.log2(6), abs=1e-3)


def test_a_definition_may_be_wider_than_the_grammar():
    word = "(_ BitVec 32)"
    text = write_problem(
        "x y (high Start Start)",
        ("#xffffffff", "#x80000004", "#x80000003"),
        sort=word,
        preamble=f"(define-fun high ((a {word}) (b {word})) {word} "
        "((_ extract 63 32) (bvmul ((_ zero_extend 32) a) (concat #x00000000 b))))",
    )
    assert solve_text(text).text == "(high x y)"


def test_a_constant_boolean_function_with_a_quoted_name():
    text = """(synth-fun |my f| () Bool ((B Bool)) ((B Bool (false (not |B|)))))
    (constraint (= true |my f|))"""
    assert solve_text(text).text == "(not false)"


def test_version_1_starts_at_start_and_has_negative_numerals():
    text = """(synth-fun f ((x Int)) Int ((Other Int (x)) (Start Int (-1 Other))))
    (constraint (= (f -3) -1))"""
    sygus = Sygus.parse(text)
    assert sygus.specification.examples == {(-3,): -1}
    assert sygus.machine.language.names[:2] == ["Start -> (- 1)", "Start -> x"]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\N{BYTE ORDER MARK}" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", " ; a ) comment\n\n").replace(" (", "\t( "),
        lambda text: text.replace("(check-synth)", "(constraint (= 7 (distance 3 10)))"),
    ],
)
def test_layout_makes_no_difference(change):
    expected = Sygus.read(DISTANCE).specification
    assert Sygus.parse(change(DISTANCE.read_text())).specification == expected


def add_command(command):
    return write_problem("x", (1, 2, 1)).replace("(check-synth)", command)


def define_doubling_functions(count):
    definitions = [f"(define-fun g{n + 1} ((v Int)) Int (g{n} (g{n} v)))" for n in range(count - 1)]
    return "(define-fun g0 ((v Int)) Int (+ v v))" + "".join(definitions)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there is no synth-fun"),
        (write_problem("x"), "there is no constraint"),
        ("\n(declare-fun v () Int)", "line 2: declare-fun is not supported"),
        ("(synth-inv inv ((x Int)))", "line 1: synth-inv is not supported"),
        ("Title\n(set-logic BV)", "line 1: Title is not supported"),
        ("(synth-fun f ((x Int)) Int)", "line 1: .* has no grammar"),
        ("(constraint (= (f 1) 1))", "line 1: .* comes before the synth-fun"),
        ("(set-logic BV))", r"line 1: this `\)` has no matching"),
        ("(set-logic BV)\n; (\n\n(constraint\n(f)", "line 4: .* never closed"),
        (write_problem("x", sort="String"), "line 3: String is not a supported sort"),
        (write_problem("x", sort="(_ BitVec 65)"), "line 3: .* has 65 bits"),
        (write_problem("x (str.len Start)"), "line 4: str.len is not a supported function"),
        (write_problem("x (Constant Int)"), r"line 4: \(Constant Int\) is not supported"),
        (write_problem("(let ((z Int x)) z)"), r"line 4: \(let .* is not supported"),
        (write_problem("x 1.5"), "line 4: 1.5 is neither"),
        (write_problem("x z"), "line 4: z is neither"),
        (write_problem("(bvadd Start x)"), "line 4: .* bvadd does not take Int, Int"),
        (write_problem("(< x y)"), "line 4: .* has the sort Bool, not Int"),
        (write_problem("Start"), "line 4: .* has no production"),
        (write_problem("x", rules="(x Int (1))"), "line 4: x is already declared"),
        (write_problem("x", (2**63, 0, 0)), "line 5: 9223372036854775808 is larger"),
        (write_problem("x", ("9" * 5000, 0, 0)), r"line 5: 9+\.\.\. is larger"),
        (write_problem("x", ("#x1", 0, 0)), r"line 5: .* f does not take \(_ BitVec 4\), Int"),
        (write_problem("x", ("(div 1 0)", 0, 0)), "line 5: .* a constant that divides by 0"),
        (write_problem("x", (1, 2, 3), (1, 2, 4)), "line 6: .* constraint on line 5"),
        (add_command("(constraint (< (f 1 1) 2))"), r"line 6: \(< .* is not an example"),
        (add_command("(constraint (= (f 1) 2))"), "line 6: .* f does not take Int$"),
        (add_command("(constraint (= (f (f 1 1) 1) 2))"), "line 6: .* is not an example"),
        (add_command("(constraint (= 1 2))"), "line 6: .* is false, whatever the function is"),
        (add_command("(declare-var v Int) (constraint (= (f v 1) 2))"), "uses the variable v"),
        (write_problem("x", (1, 2, f"(* 2 {2**62})")), "line 5: .* a value past the limit"),
        (add_command("(assume false)"), "line 6: assume is not supported"),
        ("(define-sort S (T) T)", "line 1: .* has parameters"),
        (add_command("(synth-fun g () Int ((S Int (1))))"), "line 6: .* second synth-fun"),
        (add_command("(check-synth) (constraint true)"), "line 6: .* after check-synth"),
        ("(synth-fun f () Int ((A Int)) ((B Int (1))))", "line 1: .* differs from"),
        ("(define-fun g ((v Int)) Int (g v))", "line 1: g is not a supported function"),
        ("(define-fun g () Bool ((_ extract 4 0) #x1))", "line 1: .* needs indices"),
        ("(\x1b[2J)", r"line 1: \\x1b\[2J is not supported"),
        ("\n" + "(" * 201 + ")" * 201, "line 2: .* deeper than the limit of 200"),
        ("\n" + "(" * 10**6, "line 2: .* deeper than the limit of 200"),
        (" " * (MAX_CHARACTERS + 1), "larger than the limit"),
        (define_doubling_functions(60), "line 1: .* the limit"),
        (write_problem(" ".join(map(str, range(2000)))), "line 4: .* 1,024 productions"),
        (write_problem("(distinct" + " x" * 10**4 + ")"), "line 4: .* the limit"),
        (write_problem("(+" + " x" * 10**4 + ")"), "line 4: .* the limit"),
        (write_problem("(+" + " x" * 9 + ")"), "line 4: .* more than 8 arguments"),
    ],
    ids=lambda value: value[:30],
)
def test_a_refusal_names_the_cause_and_the_line(text, message):
    start_time = time.process_time()
    with pytest.raises(InputError, match=message):
        Sygus.parse(text)
    assert time.process_time() - start_time < 2


def test_the_deepest_allowed_terms_can_be_traced():
    body = "(bvnot " * 199 + "v" + ")" * 199
    preamble = f"(define-fun g ((v (BitVec 4))) (BitVec 4) {body})"
    text = write_problem("x (g Start)", ("#x1", "#x1", "#xe"), sort="(BitVec 4)", preamble=preamble)
    assert Sygus.parse(text).machine.compute_outputs("(g x)", {"x": [1]})[0].tolist() == [14]


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_file_is_read_or_refused(data):
    text = data.draw(st.sampled_from([DISTANCE, AVERAGE])).read_text()
    tokens = text.partition("\n")[2].replace("(", " ( ").replace(")", " ) ").split()
    replacements = [*sorted({*tokens} - {"(", ")"}), "", "()", "(_)", "let", "||", '"s"', "(-)"]
    atom_indices = [index for index, token in enumerate(tokens) if token not in "()"]
    for index in data.draw(st.lists(st.sampled_from(atom_indices[:60]), min_size=1, max_size=2)):
        tokens[index] = data.draw(st.sampled_from(replacements))
    try:
        sygus = Sygus.parse(" ".join(tokens))
        assert len(sygus.task().outputs) == len(sygus.specification.examples)
    except InputError as error:
        assert str(error).startswith(("line 1: ", "there is no", "nonterminal"))


@pytest.mark.parametrize("name", ["deobfuscation/target_1.sl", "icfp/if0_70_10.sl"])
def test_public_files(name, public_file):
    text = public_file(f"sygus/{name}").read_text()
    assert solve_text(text, first=True, max_length=256, time_limit=60).status == "feasible"


def test_cvc5_confirms_only_right_answers_in_the_benchmark(tmp_path):
    pytest.importorskip("cvc5", reason="the benchmark needs cvc5, from the `test` extra")
    from experiments import sygus as benchmark

    assert not benchmark.confirm_solution(AVERAGE.read_text(), "(half (bvadd x y))")
    for solver in (benchmark.Solver.LIBRARY, benchmark.Solver.CVC5):
        benchmark.main([AVERAGE], solver, 60, tmp_path)
        assert "confirmed by cvc5 | 1 of 1" in (tmp_path / f"sygus_{solver}.md").read_text()


def test_cvc5_has_the_options_of_its_command_line():
    cvc5 = pytest.importorskip("cvc5", reason="the benchmark needs cvc5, from the `test` extra")
    from experiments import cvc5_solver

    solver = cvc5_solver.create_solver(cvc5.TermManager(), is_sygus=True)
    assert [*map(solver.getOption, ["incremental", "sygus"])] == ["false", "true"]


def test_cvc5_solves_a_conditional_from_examples_and_stops_at_its_limit(tmp_path):
    """With the API's default options, it does not solve this problem in time."""
    pytest.importorskip("cvc5", reason="the benchmark needs cvc5, from the `test` extra")
    from experiments import sygus as benchmark

    words = [(n * 40503 % 2**16, n * n * 7919 % 2**16) for n in range(1, 17)]
    rows = [(x, y, [x ^ y, x & y, x | y, x][x % 2 + y // 2 % 2 * 2]) for x, y in words]
    productions = "x y #x0001 #x0002 (if0 Start Start Start) "
    productions += " ".join(f"({name} Start Start)" for name in ("bvand", "bvor", "bvxor"))
    word = "(_ BitVec 16)"
    text = write_problem(
        productions,
        *([f"#x{value:04x}" for value in row] for row in rows),
        sort=word,
        preamble=f"(define-fun if0 ((c {word}) (a {word}) (b {word})) {word} "
        "(ite (= c #x0000) a b))",
    )
    (file := tmp_path / "conditional.sl").write_text(text)
    assert benchmark.confirm_solution(text, benchmark.solve_with_cvc5(file, 5).program)
    outcome = benchmark.solve_with_cvc5(ROOT / "tests/faults/random-outputs.sl", 1)
    assert outcome.program is None and 0.8 < outcome.cpu_seconds < 2
