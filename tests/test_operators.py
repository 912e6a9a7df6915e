"""The operator library and the terms of SyGuS files, against plain Python."""

import itertools
import random

import jax
import numpy as np
import pytest

from jaxals import InputError
from jaxals.grammar import Partial
from jaxals.machines.sygus.semantics import create_operator, get_dtype
from jaxals.machines.sygus.sorts import BOOL, INT, Sort
from jaxals.machines.sygus.syntax import parse_nodes
from jaxals.machines.sygus.terms import TermBuilder, Variable
from jaxals.operators import BIT_VECTOR_OPERATORS, INTEGER_OPERATORS, create_bit_vector_operators
from tests.reference import smtlib
from tests.reference.smtlib import Bits

WIDTHS = [1, 3, 8, 31, 32, 33, 63, 64]


def list_bit_patterns(width):
    rng, top = random.Random(width), 2 ** (width - 1)
    values = [0, 1, 2, 3, 6, width - 1, width, width + 1, 32, 64, top - 1, top, top + 1, -7, -2, -1]
    return sorted({value % 2**width for value in values + [rng.getrandbits(64) for _ in range(6)]})


def apply_all(functions, rows, dtypes):
    """Each function on each row, in one compilation."""
    columns = [np.array(each, dtype) for *each, dtype in zip(*rows, dtypes, strict=True)]
    with jax.enable_x64(any(column.itemsize == 8 for column in columns)):
        results = jax.jit(jax.vmap(lambda *row: [each(*row) for each in functions]))(*columns)
    return jax.tree.map(lambda array: np.asarray(array).tolist(), results)


def get_arity(name):
    return 1 if name in ("bvnot", "bvneg", "neg", "abs") else 2


def bind_arity(function, arity):
    return lambda *operands: function(*operands[:arity])


def get_plain_value(value):
    return value.value if isinstance(value, Bits) else value


@pytest.mark.parametrize(
    ("width", "dtype"),
    [(width, "uint32" if width <= 32 else "uint64") for width in WIDTHS]
    + [(None, "int32"), (None, "uint8"), (None, "int64"), (12, "int32")],
)
def test_bit_vector_operators_follow_smt_lib(width, dtype):
    operators = create_bit_vector_operators(width) if width else BIT_VECTOR_OPERATORS
    width = width or np.iinfo(dtype).bits
    pairs = [*itertools.product(list_bit_patterns(width), repeat=2)]

    def convert(value):
        return np.array(value, np.uint64).astype(dtype).item()

    functions = [bind_arity(each.function, get_arity(name)) for name, each in operators.items()]
    results = apply_all(functions, [[*map(convert, pair)] for pair in pairs], [dtype] * 2)
    for (name, operator), actual in zip(operators.items(), results, strict=True):
        expected = {
            pair: smtlib.FUNCTIONS[name](*(Bits(width, v) for v in pair[: get_arity(name)]))
            for pair in pairs
        }
        assert actual == [convert(get_plain_value(value)) for value in expected.values()], name
        assert not operator.commutative or all(expected[a, b] == expected[b, a] for a, b in pairs)


def create_inverse_check(operator, arity, index):
    """Whether the inverse exists, and whether its proposal gives the same output again."""

    def check_inverse(*operands):
        others = list(operands[:arity])
        output = operator.function(*others)
        del others[index]
        proposal = operator.inverses[index](output, *others)
        value, exists = proposal if isinstance(proposal, Partial) else (proposal, True)
        others.insert(index, value)
        return exists, operator.function(*others) == output

    return check_inverse


@pytest.mark.parametrize("width", [5, 32, 64, None])
def test_an_inverse_reproduces_the_output(width):
    operators = create_bit_vector_operators(width) if width else INTEGER_OPERATORS
    pairs = [*itertools.product(list_bit_patterns(width) if width else range(-9, 10), repeat=2)]
    checks = {
        (name, index): create_inverse_check(operator, get_arity(name), index)
        for name, operator in operators.items()
        for index, inverse in enumerate(operator.inverses)
        if inverse
    }
    dtype = get_dtype(Sort("BitVec", width)) if width else "int32"
    results = apply_all(checks.values(), pairs, [dtype] * 2)
    assert len(checks) >= 5
    for (name, _), (exists, matches) in zip(checks, results, strict=True):
        assert all(matches), name
        assert exists == [name not in ("*", "bvmul") or right != 0 for _, right in pairs], name


def test_a_width_must_be_in_range():
    with pytest.raises(InputError, match="width must be a whole number from 1 to 64"):
        create_bit_vector_operators(65)


def evaluate_terms(texts, sort, rows):
    """For each term over x and y, its value on each row, or None where it is undefined."""
    scope = {"x": Variable(sort, 0), "y": Variable(sort, 1)}
    terms = [TermBuilder().build_term(parse_nodes(text)[0], scope) for text in texts]
    operators = [create_operator("f", term, 2) for term in terms]
    with jax.enable_x64(True):
        columns, no_flags = np.array(rows, get_dtype(sort)).T, [np.uint8(0)] * 2
        evaluate = jax.vmap(lambda *row: [operator._apply(row, no_flags) for operator in operators])
        results = jax.jit(evaluate)(*columns)
    for term, (values, flags) in zip(terms, results, strict=True):
        assert values.dtype == get_dtype(term.sort)
        pairs = zip(np.asarray(values).tolist(), np.asarray(flags).tolist(), strict=True)
        yield [None if flag else value for value, flag in pairs]


@pytest.mark.parametrize("width", [3, 16, 32, 64])
def test_terms_that_rearrange_bits(width):
    texts = [
        f"((_ extract {width - 1} 1) x)",
        "((_ extract 1 1) x)",
        f"((_ sign_extend {64 - width}) x)",
        f"((_ zero_extend {64 - width}) x)",
        f"((_ repeat {64 // width}) x)",
        *(f"((_ rotate_{side} {n}) x)" for side in ("left", "right") for n in (0, 1, width + 2)),
        "(bvcomp x y)",
        f"(concat ((_ extract 2 0) x) ((_ extract {min(width, 60) - 1} 0) y) #b1)",
        f"(ite (distinct x y (_ bv1 {width})) (bvadd x y x) (bvmul x x y))",
        "(let ((x y) (y x)) (bvsub x y))",
    ]
    rows = [*itertools.product(list_bit_patterns(width), repeat=2)]
    scopes = [{"x": Bits(width, x), "y": Bits(width, y)} for x, y in rows]
    for text, actual in zip(texts, evaluate_terms(texts, Sort("BitVec", width), rows), strict=True):
        term = smtlib.parse(text)[0]
        assert actual == [get_plain_value(smtlib.evaluate(term, each)) for each in scopes], text


def test_boolean_terms():
    texts = [f"({name} x y)" for name in ("and", "or", "xor", "=>", "=", "distinct")]
    texts += ["(not x)", "(ite x y false)", "(=> x y false)", "(= x y true)", "(xor x y x)"]
    rows = [*itertools.product([False, True], repeat=2)]
    for text, actual in zip(texts, evaluate_terms(texts, BOOL, rows), strict=True):
        assert actual == [smtlib.evaluate(smtlib.parse(text)[0], {"x": x, "y": y}) for x, y in rows]


def test_an_integer_term_is_exact_or_undefined():
    magnitudes = [0, 1, 2, 3, 7, 2**31, 2**32, 3037000499, 3037000500, 2**62, 2**63 - 2, 2**63 - 1]
    rows = [*itertools.product({sign * n for n in magnitudes for sign in (1, -1)}, repeat=2)]
    texts = [f"({name} x y)" for name in ("+", "-", "*", "div", "mod", "<", "<=", ">", ">=", "=")]
    texts += ["(- x)", "(abs x)", "(< x 2 y)", "(ite (= y 0) (- 1) (div x y))"]

    def compute_expected(text, x, y):
        try:
            value = smtlib.evaluate(smtlib.parse(text)[0], {"x": x, "y": y})
        except ZeroDivisionError:
            return None
        return value if abs(value) < 2**63 else None

    for text, actual in zip(texts, evaluate_terms(texts, INT, rows), strict=True):
        assert actual == [compute_expected(text, *row) for row in rows], text
    # Each of these hides a wrapped value unless undefinedness propagates.
    texts = ["(* (* x x) 0)", "(= (* x x) 0)", "(ite (< (* x x) 1) 1 2)", "(- (+ x y) y)"]
    assert [*evaluate_terms(texts, INT, [(2**32, 2**63 - 1)])] == [[None]] * 4
