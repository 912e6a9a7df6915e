"""Top-down search that stops at its first solution."""

__lazy_modules__ = [
    "jaxals.engine.evaluation",
    "jaxals.engine.tracing",
    "jaxals.grammar.simplification",
]

import math
from dataclasses import replace
from typing import Any

import numpy as np

from jaxals.engine.evaluation import evaluate
from jaxals.engine.timing import Stopwatch
from jaxals.engine.tracing import code_length
from jaxals.grammar.simplification import list_simplifications
from jaxals.machine import is_grammar
from jaxals.solvers.levin import LevinSearch
from jaxals.solvers.result import Result


class FirstSolutionSearch(LevinSearch):
    @property
    def is_done(self) -> bool:
        return self.best is not None or super().is_done

    def get_result(self, stopwatch: Stopwatch) -> Result:
        result = super().get_result(stopwatch)
        if result.program is None:
            return result
        if is_grammar(self.machine) and not result.solved:
            result = self._simplify_solution(result)
        return replace(
            result,
            status="feasible",
            limits=("first", *["undecided"] * ("undecided" in result.limits)),
        )

    def _simplify_solution(self, result: Any) -> Result:
        grammar, task = result.machine, self._task
        program, size = result.program, result.steps
        while trees := list_simplifications(grammar.productions, program[:size].tolist()):
            programs = np.array([*map(grammar.language.validate_program, trees)])
            indices = np.flatnonzero(evaluate(grammar, task, programs).solved)
            index = next((n for n in indices if grammar.confirm(programs[n], task)), None)
            if index is None:
                break
            program, size = programs[index], len(trees[index])
        if size == result.steps:
            return result
        kt = code_length(grammar, task, program, self.prior) + math.log2(size)
        return replace(result, program=program, steps=size, kt=kt)
