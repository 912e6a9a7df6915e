import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments import bit_tricks
from jaxals import InputError
from jaxals.machines.examples.io import Examples
from jaxals.machines.examples.machine import MAX_ROWS

FAULTS = Path(__file__).parent / "faults"
CLEAN = "x,y,out\n1,-2,255\n16,0,-1\n"


def list_rows(examples):
    return [(*row.inputs, row.output) for row in examples.rows]


@pytest.fixture
def write_file(tmp_path):
    def write(text, name="task.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", " \r\n\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", "   "),
        CLEAN.replace("\n", ",,\n,,,,\n"),
        "My table; final,,\n\n" + CLEAN + "# done\n",
        "2024\n" + CLEAN,
        "My table, version 2, final\n" + CLEAN,
        "# " + CLEAN,
        ",x,y,out\nfirst,1,-2,255\nsecond,16,0,-1\n",
        '"","x","y","out"\n"1",1,-2,255\n"2",16,0,-1\n',
        "x,y,out\n#b1,\N{EN DASH}2,#xff\n#x10,0,#xFFFFFFFF\n",
        "[(1, -2, 255), (16, 0, -1)]",
        "rows = [\n    [1, -2, 255],\n    [16, 0, -1],\n]\n",
        repr(np.array([[1, -2, 255], [16, 0, -1]], np.int32)),
        str(np.array([[1.0, -2, 255], [16, 0, -1]])),
        f"```csv\n{CLEAN}```\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        '"x, in m";"y\n(2)";"out"\n"1";"-2";"255"\n"16";"0";"-1"',
        "X,Y,OUT\n+01,\N{MINUS SIGN}2.0,0XFF\n0b10000,0x0,0xffffffff\n",
    ],
)
def test_table_formats(write_file, text):
    assert list_rows(Examples.read(write_file(text))) == [(1, -2, 255), (16, 0, -1)]


@pytest.mark.parametrize(
    "text",
    [
        "1, 4, 9, ...",
        "1 4 9\n",
        "1\n4\n\n9\n",
        "the squares\n1\n4\n9",
        "Squares\n1;4;9",
        "My three squares\n1 4 9",
        "Title\nvalue\n1\n4\n9",
        "Powers of 2\n1\n4\n9\n...\n",
        'Title\n""\nvalue\n1\n4\n9',
        "Squares, ascending\n1, 4, 9",
        "The squares, from one\n1\n4\n9",
        "#squares\n1, 4,\n9\N{HORIZONTAL ELLIPSIS}",
        "########\n# squares\n########\n1\n4\n9",
        "squares: 1 4 9",
        "# OEIS\nA000290 ,1,4,9,\n",
        "A000290: 1, 4, 9",
        "terms = [\n  1,\n  4,\n  9,\n]",
        "(1, 4, 9)",
        "{1, 4, 9, ...}",
        repr(np.array([1, 4, 9], np.uint8)),
        str(np.array([1.0, 4, 9])),
        str(list(np.array([1, 4, 9]))),
    ],
)
def test_sequences(text):
    assert list_rows(Examples.parse(text)) == [(0, 1), (1, 4), (2, 9)]
    assert list_rows(Examples.parse(text, start=1)) == list_rows(
        Examples.sequence([1, 4, 9], start=1)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n\n3,4\n1,5\n", "line 5 contradicts line 2"),
        ("x,y\n1,2\n4294967296,2\n", "line 3: 4294967296 is outside 32 bits"),
        ("x,y\n1,2147483648\n", "line 2: .* write -2147483648"),
        ("x,y\n1,-2147483649\n", "line 2: .* outside 32 bits"),
        ("x,y\n1,0x100000000\n", "line 2: .* outside 32 bits"),
        ("1\n2\n" + "9" * 5000, "line 3"),
        ("x,y\n1,2.5\n", "line 2: '2.5'"),
        ("x;y\n1;1.000\n", "line 2: '1.000'"),
        ("x;y\n1;2,5\n", "line 2: '2,5'"),
        ("x,y\nNA,NA\n1,2\n", "line 2: 'NA'"),
        ("x,y\nNA\n1,2\n", "line 2: 'NA'"),
        ("value\nNA\n1\n2\n", "line 2: 'NA'"),
        ("1.5\n2\n3\n", "line 1: '1.5'"),
        ("x,y\n1,2\n,4\n", "line 3: ''"),
        ("x,y\n1,2\n3\n", "line 3: 2 values"),
        ("x,y\n1,2\n3,4,5\n", "line 3: 2 values"),
        ("x,y\n1\n2\n", "line 2: 2 values"),
        ("x,y,z\n1,2\n3,4\n", "line 2: 3 values"),
        ("x,y\n1,2,3\n", "line 2: 2 values"),
        ("1,2\n3,4\n", "line 1: a table needs a header"),
        ("1\n1,000\n", "line 2"),
        ("x,,y\n0,1,2\n", "line 1: column 2 has no name"),
        ("x,y\n#DIV/0!,2\n3,4\n", "line 2: '#DIV/0!'"),
        ("x,y\n1,2\n####,4\n", "line 3: '####'"),
        ("x,y\n1,2\n#x1G,4\n", "line 3: '#x1G'"),
        ("x, y\n1O, 2O\n3, 4\n", "line 2: '1O'"),
        ("x,y\none,two\n3,4\n", "line 2: 'one'"),
        ("x,y\n1,1.23457E+09\n", "line 2: .* may be rounded"),
        ("x,y\n1,2\ntotal,2\n", "line 3: 'total'"),
        ("x,y\n1,2.5e+00\n", "line 2: .* not a whole number"),
        ("abc,2\n3,4\n5,6\n", "line 1: .* may hold data"),
        (",2\n3,4\n5,6\n", "line 1: a table needs a header"),
        ("#VALUE!\n1\n4\n", "line 1: .* may hold data"),
        ("value\nabout 1\n2\n3\n", "line 2: .* may hold data"),
        ("$1\n2\n3\n", "line 1: .* may hold data"),
        ("1O\n11\n12\n", "line 1: .* may hold data"),
        ("a(0) = 1\n2\n3\n", "line 1: .* may hold data"),
        ("0 (first)\n1\n4\n", "line 1: .* may hold data"),
        ("evens 0 2\n4 6 8\n", "line 1: .* may hold data"),
        ("evens 0,\n2,\n4\n", "line 1: .* may hold data"),
        ("...\n4\n9\n", "line 1: .* may hold data"),
        ('value\n""\n1\n4\n', "line 2: .* may hold data"),
        ('value\n0\n""\n4\n', "line 3: ''"),
        (",x\n...\n", "line 2: .* terms are missing"),
        ("0\n####\n4\n", "line 2: '####'"),
        ("O,1,4,9\n", "line 1: 'O'"),
        ("evens: 0 2 4\n6 8 10\n", "line 1: .* continues on line 2 only after a comma"),
        ("A000001 ,0,1,1,\nA000002 ,1,2,2,\n", "line 2"),
        ("1 1\n2 8\n4 64\n", "indices of a b-file are consecutive"),
        ("0, 1, ..., 81\n", "line 1: .* terms are missing"),
        ("1,10,100,1,000\n", "line 1: .* thousands"),
        ("1 10 100 1 000\n", "line 1: .* thousands"),
        ("512, 1,024, 2,048\n", "line 1: .* thousands"),
        ("0,5, 1,5, 2,5\n", "line 1: .* decimal commas"),
        ("[512, 1,024]\n", "line 1: .* thousands"),
        ("[750, 1 500]\n", "line 1: a comma is missing"),
        ("[1, 2,\n3\n", "line 2: the list has no closing"),
        ("[1, 2]\n[3, 4]\n", "line 2: unexpected"),
        ("[1, , 2]\n", "line 1: unexpected ','"),
        ("[1, None, 2]\n", "line 1: 'None'"),
        ("[[1, 2], 3]\n", "line 1: every item"),
        ("[0 1 ... 8 9]\n", "line 1: .* terms are missing"),
        ("Odd numbers, from one\n1, 3\n", "line 1: .* header of one row or the title"),
        ('x,y\n1,"2\n', "line 2"),
        ("x,y\n", "no examples"),
        ("a,b,c,d,e,f\n1,2,3,4,5,6\n", "inputs must be .* 1 to 4"),
        pytest.param("1\n" * (MAX_ROWS + 1), "65,536", id="too many rows"),
    ],
)
def test_errors_name_their_line(text, message):
    with pytest.raises(InputError, match=message):
        Examples.parse(text)


@pytest.mark.parametrize(
    ("name", "start", "terms"),
    [
        ("labelled-wrap-1.txt", 0, range(0, 24, 2)),
        ("seq-en-dash-first.txt", 0, range(-1, 4)),
        ("title-comma-1.txt", 0, range(1, 17, 2)),
        ("b-file-1.txt", 1, [1, 8, 27, 64, 125]),
        ("seq-oeis-stripped.txt", 0, [0, 1, 4, 9, 16, 25]),
        ("seq-python-list.txt", 0, [0, 1, 4, 9, 16]),
    ],
)
def test_sequence_files(name, start, terms):
    examples = Examples.read(FAULTS / name)
    assert examples.is_sequence
    assert list_rows(examples) == list(enumerate(terms, start))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("hash-hex-1.csv", [(0, 0), (1, 1), (2, 2), (3, 3), (0x15, 5), (0xF7, 7)]),
        ("table-hash-header.csv", [(1, 2), (2, 4), (3, 6)]),
        ("table-pandas-index.csv", [(1, 2), (2, 4), (3, 6)]),
    ],
)
def test_table_files(name, expected):
    examples = Examples.read(FAULTS / name)
    assert (examples.names, list_rows(examples)) == (("x",), expected)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("seq-excel-error.csv", "line 5: '#N/A'"),
        ("table-excel-error.csv", "line 3: '#N/A'"),
        ("seq-ellipsis.txt", "line 4: .* terms are missing"),
        ("seq-thousands.txt", "line 1: .* thousands separators"),
        ("long-term-1.txt", "line 6: .* outside 32 bits"),
    ],
)
def test_rejected_files(name, message):
    with pytest.raises(InputError, match=message):
        Examples.read(FAULTS / name)


def test_start_must_match_the_index_of_a_b_file():
    assert list_rows(Examples.parse("-1 5\n0 7\n", start=-1)) == [(-1, 5), (0, 7)]
    with pytest.raises(InputError, match=r"line 1: .* first index is -1, but start is 3"):
        Examples.parse("-1 5\n0 7\n", start=3)


TABLE = [(3, -2, 2**31 - 1), (16, 0, -(2**31)), (5, 1000, 0)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"delimiter": ","},
        {"header": "x y out"},
        {"header": "A title\nx, y, out", "delimiter": ",", "fmt": "%d", "footer": "end"},
        {"header": "x\ty\tout", "delimiter": "\t", "fmt": "%f"},
        {"header": "x,y,out", "delimiter": ",", "comments": "#", "fmt": "%12d"},
    ],
)
def test_numpy_savetxt(options):
    np.savetxt(file := io.StringIO(), TABLE, **options)
    assert list_rows(Examples.parse(file.getvalue())) == TABLE
    np.savetxt(file := io.StringIO(), [0, 1, 4], **options)
    assert list_rows(Examples.parse(file.getvalue())) == [(0, 0), (1, 1), (2, 4)]


def test_pandas_objects_and_their_files():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(TABLE, columns=["p", "q", "out"])
    assert Examples.of(frame).names == ("p", "q")
    for variant in frame, frame.astype(float), frame.set_index("p"), pandas.DataFrame(TABLE):
        assert list_rows(Examples.of(variant)) == TABLE
        for delimiter in ",;\t":
            assert list_rows(Examples.parse(variant.to_csv(sep=delimiter))) == TABLE
    series = pandas.Series([1, 4, 9], index=[1, 2, 3])
    for examples in Examples.parse(series.to_csv()), Examples.of(series.to_frame()):
        assert list_rows(examples) == [(1, 1), (2, 4), (3, 9)]
    with pytest.raises(InputError, match="row 2: nan"):
        Examples.of(pandas.DataFrame([[1, 2], [3, None]]))
    with pytest.raises(InputError, match="not a DataFrame"):
        Examples.sequence(pandas.DataFrame(TABLE))


@pytest.mark.parametrize(
    "rows",
    [
        [],
        [[1]],
        [[1, 2.5]],
        [1, 2],
        [[1, 2], [1, 2, 3]],
        [[0, 9**9999]],
        {(1, 2): 3},
        [{1: 2, 3: 4}],
    ],
)
def test_of_rejects_invalid_rows(rows):
    with pytest.raises(InputError):
        Examples.of(rows)


@settings(max_examples=1000)
@given(st.text() | st.text('0123xe-,;:\t "\n\r#.[]\0', max_size=20))
def test_any_text_gives_a_task_or_an_input_error(text):
    try:
        examples = Examples.parse(text)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert 1 <= examples.task().rows <= len(examples.rows)


def test_solve_prints_python_without_the_column_names(cli, write_file):
    path = write_file('"__import__(""os"")",lambda,out\n3,9,9\n-5,-7,-5\n100,4,100\n')
    report = cli("solve", "examples", path, "--json").json
    assert report["python"] == "def f(x, y):\n    return max(x, y)\n"
    assert (report["examples"], report["examples_right"], report["held_out"]) == (3, 3, 0)
    assert "return max(x, y)" in cli("solve", "examples", path).out


def test_every_row_is_searched_on_unless_held_out(cli, write_file):
    path = write_file("x,out\n" + "".join(f"{x},{abs(x)}\n" for x in [*range(40), -3]))
    assert cli("solve", "examples", path, "--json").json["program"] == "-x; x max a"
    report = cli("solve", "examples", path, "--hold-out", 2, "--json").json
    assert (report["examples_right"], report["held_out"], report["held_out_right"]) == (39, 2, 1)
    assert [miss["where"] for miss in report["wrong"]] == ["line 42"]
    assert "line 42: f(-3) should be 3" in cli("solve", "examples", path, "--hold-out", 2).out
    assert cli("solve", "examples", path, "--hold-out", 41).code == 2


def test_a_held_out_row_with_a_huge_loop_count_terminates(cli, write_file):
    path = write_file("n,out\n1,1\n3,6\n4,24\n6,720\n2000000000,0\n")
    report = cli("solve", "examples", path, "--hold-out", 1, "--json").json
    assert [miss["given"] for miss in report["wrong"]] == [None]


def test_sequence_run_and_learn(cli, write_file):
    squares, doubles = write_file("1 4 9 16 25"), write_file("p,q,r\n1,2,3\n50,7,57\n", "sum.csv")
    report = cli("solve", "examples", squares, "--start", 1, "--json").json
    assert (report["program"], report["next_terms"]) == ("x * x", [36, 49, 64, 81, 100])
    ran = cli("run", "examples", squares, "--program", "x+1; a*a", "--trace")
    assert ran.code == 0
    assert "a = 25, b = 5, c = 0" in ran.out
    wrong = cli("run", "examples", squares, "--program", "x + 1", "--json")
    assert (wrong.code, wrong.json["examples_right"]) == (1, 1)
    history = cli("learn", "examples", squares, doubles, "--json").json["history"]
    assert [search["program"] for search in history] == ["x + 1; a * a", "x + y"]


def test_quick_catalogue(tmp_path):
    bit_tricks.main(quick=True, out=tmp_path)
    table = (tmp_path / "bit_tricks.md").read_text()
    assert "2000/2000" in table
    assert "200/200" in table
