"""SMT-LIB terms in plain Python, from the definitions in the standard's theories.

An `Int` is an unbounded `int`, a `Bool` is a `bool` and a bit vector is a `Bits`.
"""

import functools
import itertools
import operator
import re
from typing import NamedTuple


class Bits(NamedTuple):
    width: int
    value: int

    @property
    def is_negative(self):
        return self.text[0] == "1"

    @property
    def signed(self):
        return self.value - self.is_negative * 2**self.width

    @property
    def text(self):
        return format(self.value, f"0{self.width}b")


def parse_bits(text):
    return Bits(len(text), int(text, 2))


def wrap(like, value):
    return Bits(like.width, value % 2**like.width)


def negate(s):
    return wrap(s, -s.value)


def take_magnitude(s):
    return negate(s) if s.is_negative else s


def divide_unsigned(s, t):
    return wrap(s, s.value // t.value if t.value else -1)


def take_unsigned_remainder(s, t):
    return wrap(s, s.value % t.value if t.value else s.value)


def divide_signed(s, t):
    quotient = divide_unsigned(take_magnitude(s), take_magnitude(t))
    return negate(quotient) if s.is_negative != t.is_negative else quotient


def take_signed_remainder(s, t):
    remainder = take_unsigned_remainder(take_magnitude(s), take_magnitude(t))
    return negate(remainder) if s.is_negative else remainder


def rotate_left(s, count):
    return parse_bits(s.text[count % s.width :] + s.text[: count % s.width])


FUNCTIONS = {
    "not": operator.not_,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "+": operator.add,
    "*": operator.mul,
    "-": lambda m, n=None: -m if n is None else m - n,
    "abs": abs,
    "div": lambda m, n: (m - m % abs(n)) // n,
    "mod": lambda m, n: m % abs(n),
    "bvnot": lambda s: wrap(s, ~s.value),
    "bvneg": negate,
    "bvand": lambda s, t: wrap(s, s.value & t.value),
    "bvor": lambda s, t: wrap(s, s.value | t.value),
    "bvxor": lambda s, t: wrap(s, s.value ^ t.value),
    "bvnand": lambda s, t: wrap(s, ~(s.value & t.value)),
    "bvnor": lambda s, t: wrap(s, ~(s.value | t.value)),
    "bvxnor": lambda s, t: wrap(s, ~(s.value ^ t.value)),
    "bvadd": lambda s, t: wrap(s, s.value + t.value),
    "bvsub": lambda s, t: wrap(s, s.value - t.value),
    "bvmul": lambda s, t: wrap(s, s.value * t.value),
    "bvudiv": divide_unsigned,
    "bvurem": take_unsigned_remainder,
    "bvsdiv": divide_signed,
    "bvsrem": take_signed_remainder,
    "bvsmod": lambda s, t: wrap(s, s.signed % t.signed if t.value else s.value),
    "bvshl": lambda s, t: wrap(s, s.value * 2 ** min(t.value, s.width)),
    "bvlshr": lambda s, t: wrap(s, s.value // 2 ** min(t.value, s.width)),
    "bvashr": lambda s, t: wrap(s, s.signed // 2 ** min(t.value, s.width)),
    "bvult": lambda s, t: s.value < t.value,
    "bvule": lambda s, t: s.value <= t.value,
    "bvugt": lambda s, t: s.value > t.value,
    "bvuge": lambda s, t: s.value >= t.value,
    "bvslt": lambda s, t: s.signed < t.signed,
    "bvsle": lambda s, t: s.signed <= t.signed,
    "bvsgt": lambda s, t: s.signed > t.signed,
    "bvsge": lambda s, t: s.signed >= t.signed,
    "bvcomp": lambda s, t: Bits(1, int(s == t)),
    "concat": lambda s, t: parse_bits(s.text + t.text),
}
INDEXED_FUNCTIONS = {
    "extract": lambda s, i, j: parse_bits(s.text[s.width - 1 - i : s.width - j]),
    "zero_extend": lambda s, i: parse_bits("0" * i + s.text),
    "sign_extend": lambda s, i: parse_bits(s.text[0] * i + s.text),
    "repeat": lambda s, i: parse_bits(s.text * i),
    "rotate_left": rotate_left,
    "rotate_right": lambda s, i: rotate_left(s, -i),
}
RELATIONS = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def parse(text):
    """The list of all S-expressions in a text."""
    stack = [[]]
    for token in re.findall(r"\|[^|]*\||[()]|[^\s()]+", re.sub(";.*", "", text)):
        if token == "(":
            stack.append([])
        else:
            item = stack.pop() if token == ")" else token.strip("|")
            stack[-1].append(item)
    return stack[0]


def evaluate(term, variables, definitions=None):
    """A term's value. An `Int` division by 0 that matters raises `ZeroDivisionError`."""
    definitions = definitions or {}

    def evaluate_here(term):
        return evaluate(term, variables, definitions)

    match term:
        case str() if term in variables:
            return variables[term]
        case str() if term in definitions:
            return evaluate_here([term])
        case "true" | "false":
            return term == "true"
        case str() if term.startswith("#"):
            return Bits((len(term) - 2) * {"x": 4, "b": 1}[term[1]], int("0" + term[1:], 0))
        case str():
            return int(term)
        case ["_", value, width]:
            return Bits(int(width), int(value.removeprefix("bv")))
        case ["let", bindings, body]:
            bound = {binding[0]: evaluate_here(binding[-1]) for binding in bindings}
            return evaluate(body, variables | bound, definitions)
        case ["ite", condition, if_true, if_false]:
            return evaluate_here(if_true if evaluate_here(condition) else if_false)
        case [["_", name, *indices], argument]:
            return INDEXED_FUNCTIONS[name](evaluate_here(argument), *map(int, indices))
    name, values = term[0], [*map(evaluate_here, term[1:])]
    if name in definitions:
        parameters, body = definitions[name]
        return evaluate(body, dict(zip(parameters, values, strict=True)), definitions)
    if name in RELATIONS:
        return all(RELATIONS[name](*pair) for pair in itertools.pairwise(values))
    if name == "distinct":
        return len(set(values)) == len(values)
    if name == "=>":
        return not all(values[:-1]) or values[-1]
    function = FUNCTIONS[name]
    return function(*values) if len(values) == 1 else functools.reduce(function, values)


def satisfies(file_text, program_text):
    """Whether every constraint of a SyGuS file holds with this body for its function."""
    definitions, constraints = {}, []
    for command, *items in parse(file_text):
        if command in ("define-fun", "synth-fun"):
            body = items[3] if command == "define-fun" else parse(program_text)[0]
            definitions[items[0]] = [name for name, _ in items[1]], body
        elif command == "constraint":
            constraints.append(items[0])
    return bool(constraints) and all(evaluate(each, {}, definitions) for each in constraints)
