"""Context priors, --top and the user's own machine on the command line."""

import json
import sys

import pytest

from experiments.benchmark.workloads import SEVEN_GOALS

MAZE = "maze", SEVEN_GOALS, "--max-length", 5
FACTORIES = """
import jax.numpy as jnp
import jaxals

class Adder(jaxals.Machine):
    language = jaxals.Language("adder", ["one", "two"], cells=8)
    def reset(self, task): return 0, 0
    def cell(self, state): return state[0]
    def step(self, state, token, task):
        total = state[1] + token + 1
        return (state[0] + 1, total), jnp.where(total == task, jaxals.SOLVED, jaxals.RUNNING), 1

class Branching(Adder):
    def cell(self, state): return 0 if state[0] else 1

def create(*totals): return Adder(), *map(int, totals or [5])
def branch(): return Branching(), 1
def only_machine(): return Adder()
"""


@pytest.fixture
def user_module(tmp_path, monkeypatch):
    (tmp_path / "adder_machine.py").write_text(FACTORIES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("adder_machine", None)


def test_top_lists_solutions_in_order(cli):
    report = cli("solve", *MAZE, "--goal", 2, "--top", 3, "--json").json
    assert len(report["solutions"]) == 3 and report["solutions"][0]["program"] == report["program"]
    kts = [each["kt"] for each in report["solutions"]]
    assert kts == sorted(kts)
    assert report["solutions"][2]["program"] in cli("solve", *MAZE, "--goal", 2, "--top", 3).out
    assert len(cli("solve", *MAZE, "--goal", 2, "--top", 1, "--json").json["solutions"]) == 1
    assert cli("solve", *MAZE, "--goal", 2, "--top", 0).code == 2


def test_a_learned_context_prior_serves_every_verb(cli, tmp_path):
    path, goal = tmp_path / "prior.json", ("--goal", 4)
    learn = "learn", *MAZE, "--max-phase", 20, "--save-prior", path, "--json"
    report = cli(*learn, "--prior-type", "context", "--reuse", "--order", 1).json
    stored = json.loads(path.read_text())
    assert (stored["prior_type"], stored["order"], stored["reuse"]) == ("context", 1, True)
    assert len(report["fragments"]) == len(stored["fragments"])
    solved = cli("solve", *MAZE, *goal, "--prior", path, "--json").json
    assert solved["kt"] < cli("solve", *MAZE, *goal, "--json").json["kt"] - 3
    run = cli("run", *MAZE, *goal, "--prior", path, "--program", solved["program"], "--json").json
    assert run["kt"] == pytest.approx(solved["kt"], abs=1e-4)
    assert cli(*learn, "--prior", path).code == 0
    assert json.loads(path.read_text())["weights"] != stored["weights"]
    refused = cli(*learn, "--prior", path, "--prior-type", "address")
    assert refused.code == 2 and "is a context prior" in refused.err
    assert "need --prior-type context" in cli(*learn, "--reuse").err


def test_a_long_turing_run_is_charged_in_the_order_of_reading(cli, tmp_path):
    path, options = tmp_path / "prior.json", ("--states", 2, "--json")
    cli("learn", "turing", "1111", "--prior-type", "context", "--save-prior", path, *options)
    run = "--program", "1RB1LB_1LA1RZ", "--prior", path, *options
    reports = [cli("run", "turing", target, *run).json for target in ("any", "1111")]
    assert reports[0]["kt"] == pytest.approx(reports[1]["kt"])


@pytest.mark.usefixtures("user_module")
def test_the_users_own_machine(cli):
    assert cli("solve", "adder_machine:create", "--json").json["program"] == "one; two; two"
    assert cli("solve", "adder_machine.py:create", 3, 4, "--task", 2, "--json").json["steps"] == 2
    assert cli("run", "adder_machine:create", 3, "--program", "two; one").code == 0
    assert cli("learn", "adder_machine:create", 3, 4, 6, "--json").json["solved"] == 3


@pytest.mark.usefixtures("user_module")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no_such_module:create"], "No module named"),
        (["adder_machine:missing"], "no attribute 'missing'"),
        (["adder_machine:create", "x"], "adder_machine.py, line 16"),
        (["adder_machine:create", 1, 2], "--task"),
        (["adder_machine:only_machine"], "one or more tasks"),
        (["adder_machine:branch"], "cell branches in Python"),
    ],
)
def test_a_faulty_factory_is_explained(cli, arguments, message):
    result = cli("solve", *arguments)
    assert result.code == 2 and message in result.err
