"""Jobs on grammars whose verdicts differ from those of release 0.3.0, which wrote their samples."""

from functools import partial

import jax.numpy as jnp
import numpy as np

import jaxals
from jaxals import Grammar, Operator
from jaxals.machines import Sygus
from jaxals.operators import CORE_OPERATORS

X, Y = np.array([[7, 9, 8, -5], [0, 2, 3, 4]])
INPUTS = {"x": X, "y": Y}
ADD, HALVE = Operator("+", jnp.add)("E", "E"), Operator("half", lambda a: a / 2)("E")
DIVIDE = Operator("div", jnp.floor_divide, is_defined=lambda a, b: b != 0)("E", "E")
CONDITIONAL = CORE_OPERATORS["ite"]("E", "E", "E")

REALS = Grammar({"E": (np.float32, ["x", "y", ADD, HALVE])}, max_length=32)
SHORT_REALS = Grammar({"E": (np.float32, ["x", "y", ADD, HALVE])}, max_length=5)
QUOTIENTS = Grammar({"E": (np.int32, ["x", "y", DIVIDE, CONDITIONAL])}, max_length=6)
INTEGERS = Sygus.parse("""
(set-logic LIA)
(synth-fun f ((x Int) (y Int)) Int ((E Int)) ((E Int (x y (+ E E) (* E E)))))
(constraint (= (f 1 2) 3))
(check-synth)
""").machine

MEANS = (X + Y) / 2 * (1 + 1e-6)  # within the default tolerance, but not equal
UNSOLVABLE = [-1, -1, -1, -1]
REAL_TASKS = [REALS.task(INPUTS, outputs) for outputs in (X + Y, MEANS, UNSOLVABLE)]
INTEGER_TASKS = [INTEGERS.task(INPUTS, outputs) for outputs in (X + Y, X * Y + X, UNSOLVABLE)]
MEAN_TASK = SHORT_REALS.task(INPUTS, MEANS)
QUOTIENT_TASK = QUOTIENTS.task(INPUTS, [7, 4, 2, -2])

# Each of these had ended without a solution.
FINISHED_RUNS = {
    "tolerance-top-down": partial(jaxals.search, SHORT_REALS, MEAN_TASK, method="top-down"),
    "tolerance-bottom-up": partial(jaxals.search, SHORT_REALS, MEAN_TASK, method="bottom-up"),
    "tolerance-learn": partial(jaxals.learn, SHORT_REALS, [MEAN_TASK], gamma=0.5, epochs=1),
    "lazy-top-down": partial(jaxals.search, QUOTIENTS, QUOTIENT_TASK, method="top-down"),
    "lazy-bottom-up": partial(jaxals.search, QUOTIENTS, QUOTIENT_TASK, method="bottom-up"),
}
# Each of these was stopped by a time limit, with a solution of task 0.
UNFINISHED_RUNS = {
    "floats-multi-task": partial(jaxals.search_multi_task, REALS, REAL_TASKS),
    "floats-mine": partial(jaxals.mine, REALS, REAL_TASKS),
    "floats-search-many": partial(jaxals.search_many, REALS, REAL_TASKS, method="top-down"),
    "sygus-multi-task": partial(jaxals.search_multi_task, INTEGERS, INTEGER_TASKS),
}
