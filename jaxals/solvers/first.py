"""Top-down search that stops at its first solution."""

from dataclasses import replace

from jaxals.engine.timing import Stopwatch
from jaxals.solvers.levin import LevinSearch
from jaxals.solvers.result import Result


class FirstSolutionSearch(LevinSearch):
    @property
    def is_done(self) -> bool:
        return self.best is not None or super().is_done

    def get_result(self, stopwatch: Stopwatch) -> Result:
        result = super().get_result(stopwatch)
        return replace(result, status="feasible", limits=("first",)) if self.best else result
