"""The sequence language on unbounded integers, straight from its text."""

import ast
from collections.abc import Iterator

ARITIES = {"0": 0, "1": 0, "2": 0, "x": 0, "y": 0}
ARITIES |= dict.fromkeys(["add", "sub", "mul", "div", "mod"], 2)
ARITIES |= {"cond": 3, "loop": 3, "loop2": 5, "compr": 2}
NODE_STEPS = 64

Tree = tuple  # (name, *arguments)


class UndefinedError(Exception):
    """A division by zero, or `compr` with a negative index."""


class LimitError(Exception):
    """More steps than `max_steps`."""


class MagnitudeError(Exception):
    """A value with more bits than `max_bits`."""


def parse_program(text: str) -> Tree:
    def convert_node(node: ast.expr) -> Tree:
        if isinstance(node, ast.Call):
            return (ast.unparse(node.func), *map(convert_node, node.args))
        return (ast.unparse(node),)

    return convert_node(ast.parse(text, mode="eval").body)


def count_nodes(tree: Tree) -> int:
    return 1 + sum(map(count_nodes, tree[1:]))


def iterate_programs(node_count: int, has_y: bool = False) -> Iterator[tuple[str, list[bool]]]:
    """Every text with `node_count` nodes, and for each node whether `y` may stand there."""

    def iterate_arguments(scopes: list[bool], count: int) -> Iterator[tuple[list, list]]:
        if not scopes:
            yield from [([], [])] * (count == 0)
            return
        for size in range(1, count - len(scopes) + 2):
            for text, flags in iterate_programs(size, scopes[0]):
                for texts, later_flags in iterate_arguments(scopes[1:], count - size):
                    yield [text, *texts], flags + later_flags

    for name, arity in ARITIES.items():
        bodies = {"loop": [True], "loop2": [True, True], "compr": [False]}.get(name, [])
        scopes = bodies + [has_y] * (arity - len(bodies))
        if name != "y" or has_y:
            for texts, flags in iterate_arguments(scopes, node_count - 1):
                yield f"{name}({', '.join(texts)})" if arity else name, [has_y, *flags]


class Evaluator:
    """Evaluates arguments from right to left, and counts steps as the machine documents them."""

    def __init__(self, text: str, max_steps: int = 10**9, max_bits: int = 2**17) -> None:
        self.tree, self.max_steps, self.max_bits = parse_program(text), max_steps, max_bits
        self.steps = NODE_STEPS * count_nodes(self.tree)

    def compute_term(self, index: int) -> int:
        value = self._evaluate(self.tree, index, 0)
        self._count_step()
        return value

    def _count_step(self) -> None:
        self.steps += 1
        if self.steps > self.max_steps:
            raise LimitError

    def _evaluate(self, tree: Tree, x: int, y: int) -> int:
        name = tree[0]
        if len(tree) == 1:
            return x if name == "x" else y if name == "y" else int(name)
        if name == "cond":
            test = self._evaluate(tree[1], x, y)
            self._count_step()
            value = self._evaluate(tree[2] if test <= 0 else tree[3], x, y)
            self._count_step()
            return value
        body_count = {"loop": 1, "loop2": 2, "compr": 1}.get(name, 0)
        values = [self._evaluate(each, x, y) for each in tree[:body_count:-1]][::-1]
        self._count_step()
        if name == "loop":
            count, x = values
            for y in range(1, count + 1):
                x = self._evaluate(tree[1], x, y)
                self._count_step()
            return x
        if name == "loop2":
            count, x, y = values
            for _ in range(count):
                y, x = self._evaluate(tree[2], x, y), self._evaluate(tree[1], x, y)
                self._count_step()
            return x
        if name == "compr":
            return self._select_index(tree[1], values[0])
        return self._apply_operator(name, *values)

    def _select_index(self, predicate: Tree, index: int) -> int:
        if index < 0:
            raise UndefinedError
        candidate, found_count = 0, 0
        while True:
            found_count += self._evaluate(predicate, candidate, 0) <= 0
            self._count_step()
            if found_count > index:
                return candidate
            candidate += 1

    def _apply_operator(self, name: str, a: int, b: int) -> int:
        if name in ("div", "mod"):
            if b == 0:
                raise UndefinedError
            return a // b if name == "div" else a % b
        value = a + b if name == "add" else a - b if name == "sub" else a * b
        if value.bit_length() > self.max_bits:
            raise MagnitudeError
        return value


def compute_terms(text: str, count: int) -> list[int]:
    """The first `count` terms of a program."""
    return list(map(Evaluator(text).compute_term, range(count)))


def run_on_device(text: str, terms: list[int], max_steps: int) -> tuple[str, int, int]:
    """How a run in 62 bits ends, its steps, and the number of right terms."""
    evaluator = Evaluator(text, max_steps, max_bits=62)
    for index, expected in enumerate(terms):
        try:
            if evaluator.compute_term(index) != expected:
                return "wrong", evaluator.steps, index
        except UndefinedError:
            return "undefined", evaluator.steps, index
        except MagnitudeError:
            return "overflow", evaluator.steps, index
        except LimitError:
            return "limit", max_steps, index
    return "right", evaluator.steps, len(terms)
