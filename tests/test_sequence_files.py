"""The readers of sequences and tables, and the command line."""

import gzip
import math
import random
import tracemalloc

import numpy as np
import pytest

from experiments.usual_formulas import run_trial
from jaxals import InputError
from jaxals.machines import Examples, IntegerSequence, SequenceTable
from jaxals.machines.sequence import table as table_module
from jaxals.machines.sequence.task import HUGE
from tests.processes import FAULTS
from tests.reference.sequence import compute_terms

TERMS = (1, -1, 2, 0, 10**30, -(2**64))
ROW = ", ".join(map(str, TERMS))
LINES = [f"{index} {term}" for index, term in enumerate(TERMS, 1)]
TABLE = f"# OEIS\nA000001 ,{ROW.replace(' ', '')},\nA000002 ,,\nA000290 ,0,1,4,9,16,25,36,49,\n"


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="terms.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        ROW,
        ROW.replace(",", ""),
        ROW.replace(", ", ";") + "\n\n",
        ROW.replace(", ", "\r\n"),
        "\N{BYTE ORDER MARK}My sequence\n" + ROW.replace("-", "\N{MINUS SIGN}") + ", ...",
        ROW.replace("2, ", "2,\n"),
        f"a = [{ROW}]",
        f"A000001 ,{ROW.replace(' ', '')},",
        "# b-file\n\n" + "\n".join(LINES),
        "\n".join(LINES).replace(" ", ","),
        "n;a(n)\n" + "\n".join(LINES).replace(" ", ";"),
    ],
    ids=range(11),
)
@pytest.mark.parametrize("encode", [bytes, gzip.compress])
def test_formats_give_the_same_terms(text, encode, write_file):
    assert IntegerSequence.read(write_file(encode(text.encode()))).terms == TERMS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0 1\n1 1\n2 2\n4 24\n5 120", "line 4: index 4 follows 2: index 3 is missing"),
        ("# c\n0 1\n2 2\n3 6", "line 3: index 2 follows 0: index 1 is missing"),
        ("0 1\n1 1\n1 1\n2 2", "line 3: index 1 follows 1: indices must increase"),
        ("0 1\n1 1\n2\n3 6", "line 3: 2 values are needed, not 1"),
        ("0 1\n1 1\n2 2x\n3 6", "line 3: '2x' is not a whole number"),
        ("1\n2\n...\n8", "line 3: '...' means that terms are missing"),
        ("1\n2\n#N/A\n8", "line 3: '#N/A' is not a whole number"),
        ("1\n2\n1E+20", "line 3: '1E.20' may be rounded"),
        ("1,000\n2,000\n3,000", "line 1: a separator may lie inside a number"),
        ("a,b,c\n1,2,3", "line 2: expected an index and a term, not 3 values"),
        ("1\n" + "9" * 4001, "line 2: a term has more than 4,000 digits"),
        (b"1\n2\n\xff", "line 3 is not UTF-8"),
        (gzip.compress(ROW.encode())[:-9], "gzip file is truncated"),
        (gzip.compress(ROW.encode())[:-8] + bytes(8), "gzip file is corrupt"),
        (TABLE, "there are 2 sequences: choose one by name"),
        ("", "no line consists of whole numbers"),
    ],
    ids=range(16),
)
def test_bad_sequences_are_refused_with_the_cause(content, message, write_file):
    with pytest.raises(InputError, match=f"terms.txt.*{message}"):
        IntegerSequence.read(write_file(content))


@pytest.mark.parametrize("terms", [[], [1.5], ["1"], "123", {1, 2}, [10**4000]], ids=range(6))
def test_bad_terms_are_refused(terms):
    with pytest.raises(InputError):
        IntegerSequence(terms)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "Exported table\n" + TABLE.replace(",", ";").replace("\n", "\r\n"),
        TABLE.replace(" ,", ", ").replace(",\n", ",,,\n"),
        TABLE.replace("A000001 ,1,", '"A000001","1",').replace("49,", "49"),
    ],
    ids=range(4),
)
def test_table_formats_give_the_same_sequences(text):
    table = SequenceTable.parse(text)
    assert table.names == ["A000001", "A000290"]
    assert [table.get_terms(0), table.get_terms(1)[-1]] == [list(TERMS), 49]
    assert IntegerSequence.parse(text, name="a000001").terms == TERMS


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        ("A000300 ,1,2,x,4,\n", "line 5: 'x' is not a whole number"),
        ("A000300 ,1,,4,\n", "line 5: '' is not a whole number"),
        ("A000300 ,1,5,040,\n", "line 5: '040' may follow a thousands separator"),
        (",1,2,3,\n", "line 5: .* does not start with a name"),
        ("Page 2\n", "line 5: 'Page 2' has no list of terms"),
        ("Total ,1,0,6,\n", "line 5: 'Total' is a summary of other rows"),
        ("Sum,1,0,6\n", "line 5: 'Sum' is a summary of other rows"),
        ("A000290 ,1,2,\n", "line 5: A000290 is also on line 4"),
        ("A000300 ,1,2,35", "line 5 lacks its final comma: the file may be truncated"),
    ],
)
def test_bad_table_lines_are_refused(last_line, message):
    with pytest.raises(InputError, match=message):
        SequenceTable.parse(TABLE + last_line)


@pytest.mark.parametrize("limit", ["MAX_TABLE_BYTES", "MAX_TABLE_LINES", "MAX_TABLE_TERMS"])
def test_a_table_past_a_limit_is_refused(limit, write_file, monkeypatch):
    monkeypatch.setattr(table_module, limit, 3)
    with pytest.raises(InputError, match=r"(limit of|more than) 3 "):
        SequenceTable.read(write_file(gzip.compress(TABLE.encode())))


def test_a_descending_b_file_is_read_in_its_own_order():
    sequence = IntegerSequence.read(FAULTS / "descending-b-file-1.txt")
    assert sequence == IntegerSequence((2, 7) * 6, start=0, step=-1)
    with pytest.raises(InputError, match="line 3: index 1 follows 3: index 2 is missing"):
        IntegerSequence.parse("4 1\n3 1\n1 5")


def test_a_b_file_with_one_term_is_ambiguous():
    with pytest.raises(InputError, match=r"line 2: .* one term, or two terms; write \[4096\] or"):
        IntegerSequence.read(FAULTS / "one-term-b-file-1.txt")
    assert [IntegerSequence.parse(text).terms for text in ("[4]", "[1, 4]")] == [(4,), (1, 4)]


@pytest.mark.parametrize("comment", ["####", "#b000578", "#xyz 1", "#N/A", "#done!", "#"])
@pytest.mark.parametrize("line_index", [1, 5, 13])
def test_a_hash_starts_a_comment_in_a_b_file(comment, line_index):
    lines = (FAULTS / "hash-comment-b-file-1.txt").read_text().splitlines()
    lines[3] += " # a remark"
    lines.insert(line_index, comment)
    assert IntegerSequence.parse("\n".join(lines)).terms == tuple(n**3 for n in range(12))


def test_a_b_file_of_100_000_terms_is_solved(cli, write_file):
    path = write_file("".join(f"{n} {n * (n + 1) // 2}\n" for n in range(100_000)))
    report = cli("solve", "sequence", path, "--max-length", 6, "--json").json
    assert (report["status"], report["program"]) == ("solved", "loop(add(x, y), x, 0)")
    assert (report["terms"], report["next_terms"][0]) == (100_000, 5_000_050_000)


@pytest.mark.parametrize(
    ("unit", "message"),
    [(b"1,", "line 1 is longer than the limit"), (b"1\n", "more than 2,097,152 lines")],
)
@pytest.mark.parametrize("read", [IntegerSequence.read, SequenceTable.read])
def test_a_gzip_of_60_million_terms_is_refused_in_little_memory(read, unit, message, write_file):
    path = write_file(gzip.compress(b"A000001 ,") + gzip.compress(unit * 10**6) * 60)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            read(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2**25


@pytest.mark.parametrize("prefix", ["", "A000001 ,1,\nA000002 ,"])
def test_too_many_terms_in_a_row_are_refused(prefix):
    with pytest.raises(InputError, match=r"line .*more than 262,144 terms"):
        IntegerSequence.parse(prefix + "1," * 262_145)


def test_a_total_row_is_no_example_and_no_sequence():
    with pytest.raises(InputError, match="line 4: 'Total' is a summary"):
        Examples.parse(",x,y\n0,1,2\n1,2,4\nTotal,3,6")
    with pytest.raises(InputError, match="line 3: 'TOTAL' is a summary"):
        SequenceTable.parse("odd,1,3,5\neven,0,2,4\nTOTAL,1,5,9\n")
    assert SequenceTable.parse("odd,1,3,5\nsum,0,1,3\n").names == ["odd", "sum"]


def test_terms_of_any_size_are_narrowed_to_the_marker():
    terms = [
        sign * (2**bits + step)
        for bits in (62, 63, 64, 13000)
        for step in (-1, 0)
        for sign in (1, -1)
    ]
    table = SequenceTable.parse("".join(f"A{n:06} ,{term},\n" for n, term in enumerate(terms)))
    expected = [term if abs(term) < 2**62 else HUGE for term in terms]
    assert table.list_outputs().words.view(np.int64).ravel().tolist() == expected


def test_reads_the_oeis_table(public_file):
    path = public_file("oeis-2017.stripped.gz")
    table, lines = SequenceTable.read(path), gzip.decompress(path.read_bytes()).splitlines()
    assert len(table) == len(lines) == 291_577
    for index in random.Random(0).sample(range(len(table)), 300):
        terms = [int(term) for term in lines[index].split(b",")[1:-1]]
        np.testing.assert_equal(table[index], IntegerSequence(terms).task())


def test_solve_reports_python_next_terms_and_support(cli, write_file):
    terms = [math.factorial(n) for n in range(30)]
    path = write_file("".join(f"{n + 1} {term}\n" for n, term in enumerate(terms[:25])))
    result = cli("solve", "sequence", path, "--max-length", 6, "--json")
    report, namespace = result.json, {}
    assert (result.code, report["status"], report["terms"]) == (0, "solved", 25)
    exec(report["python"], namespace)
    assert [*map(namespace["f"], range(30))] == compute_terms(report["program"], 30) == terms
    assert report["next_terms"] == terms[25:]
    assert report["code_length"] == pytest.approx(report["kt"] - math.log2(report["steps"]))
    assert report["code_length"] < report["term_bits"]


def test_held_out_terms_refute_a_coincidence(cli, write_file):
    arguments = "--max-length", 6, "--hold-out", 1, "--json"
    result = cli("solve", "sequence", write_file("0, 1, 2, 3, 4, 5, 77"), *arguments)
    assert (result.code, result.json["status"]) == (1, "refuted")
    assert "f(6) should be 77, but is 6" in result.json["message"]


def test_a_table_needs_a_name(cli, write_file):
    arguments = "solve", "sequence", write_file(TABLE), "--max-length", 6
    assert "A000001, A000290 (--name)" in cli(*arguments).err
    assert "no sequence named 'A7'" in cli(*arguments, "--name", "A7").err
    assert "mul(x, x)" in cli(*arguments, "--name", "A000290").out


def test_run_is_decided_by_exact_arithmetic(cli, write_file):
    def run_program(text, terms):
        path = write_file(str(terms))
        return cli("run", "sequence", path, "--program", text, "--json").json

    factorials = [math.factorial(n) for n in range(25)]
    report = run_program("loop(mul(x, y), x, 1)", [*factorials, 1])
    assert report["status"] == "failed" and "first 25 of 26 terms" in report["message"]
    report = run_program("mod(loop(mul(x, x), x, 2), 2)", [0] * 10)
    assert report["status"] == "solved" and "has no Kt" in report["message"]


def test_a_usual_formula_is_right_past_64_bits():
    trial = run_trial(lambda n: 7**n, prior=None)
    assert trial.is_right and trial.max_bits > 64
