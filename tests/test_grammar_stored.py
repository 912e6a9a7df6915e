"""Checkpoints of grammars that an earlier release wrote at a phase limit. Never regenerate them."""

import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import jaxals
from jaxals import Grammar, Operator
from tests.test_grammar import GRAMMAR, INPUTS, MAXIMA, MAXIMUM

STORED = Path(__file__).parent / "stored" / "v1" / "grammar"
ADD, HALVE = Operator("+", jnp.add)("E", "E"), Operator("half", lambda a: a / 2)("E")
REALS = Grammar({"E": (np.float32, ["x", "y", ADD, HALVE])})
MEANS = np.add(INPUTS["x"], INPUTS["y"]) / 2
SEARCHES = {
    "integers": (GRAMMAR, MAXIMA, MAXIMUM),
    "floats": (REALS, MEANS + INPUTS["x"], "(+ x (half (+ x y)))"),
}


@pytest.mark.parametrize("method", ["top-down", "bottom-up"])
@pytest.mark.parametrize("name", SEARCHES)
def test_a_stored_checkpoint_resumes(name, method, tmp_path):
    grammar, outputs, text = SEARCHES[name]
    path = shutil.copy(STORED / f"{name}-{method}.checkpoint.json", tmp_path)
    with pytest.raises(jaxals.InputError, match="another task"):
        jaxals.search(grammar, grammar.task(INPUTS, INPUTS["x"]), method=method, checkpoint=path)
    result = jaxals.search(grammar, grammar.task(INPUTS, outputs), method=method, checkpoint=path)
    assert (result.status, result.text) == ("solved", text)
