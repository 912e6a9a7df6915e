import subprocess
import sys

import jax.numpy as jnp
import pytest

import jaxals
from jaxals import plots
from jaxals.engine.executors import Executor
from jaxals.machines import Maze, MazeMachine
from tests.conftest import ROOT
from tests.mazes import skewed_prior
from tests.processes import DATA, run_script

SEVEN_GOALS = DATA / "seven-goals.txt"
SOLVE_KEYS = {
    "status",
    "program",
    "kt",
    "steps",
    "phase",
    "search_steps",
    "seconds",
    "compile_seconds",
}


def test_solve_then_run(cli, tmp_path):
    files = "--save", tmp_path / "result.json", "--plot", tmp_path / "path.svg"
    solved = cli("solve", "maze", SEVEN_GOALS, "--goal", 4, "--json", *files)
    assert (solved.code, solved.err, round(solved.json["kt"], 4)) == (0, "", 18.657)
    assert solved.json.keys() >= SOLVE_KEYS
    assert (
        jaxals.Result.load(tmp_path / "result.json", MazeMachine()).text == solved.json["program"]
    )
    assert "<svg" in (tmp_path / "path.svg").read_text()

    run = "run", "maze", SEVEN_GOALS, "--program", solved.json["program"]
    replay = cli(*run, "--goal", 4, "--json", "--trace").json
    assert replay["kt"] == pytest.approx(solved.json["kt"])
    assert replay["trace"][-1]["steps"] == replay["steps"] == solved.json["steps"]
    traced = cli(*run, "--goal", 7, "--trace")
    assert traced.code == 1
    assert "heading" in traced.out
    assert "#*" in traced.out


@pytest.mark.parametrize(
    ("limit", "status"), [(("--max-phase", 20), "limit"), (("--max-length", 3), "exhausted")]
)
def test_no_solution_exits_with_1(cli, limit, status):
    completed = cli("solve", "maze", SEVEN_GOALS, "--goal", 7, "--json", *limit)
    assert (completed.code, completed.json["status"], completed.json["program"]) == (
        1,
        status,
        None,
    )
    assert completed.json.keys() >= SOLVE_KEYS


def test_a_learned_prior_makes_solve_cheaper(cli, tmp_path):
    files = "--save-prior", tmp_path / "p.json", "--plot", tmp_path / "c.png"
    learned = cli(
        "learn", "maze", SEVEN_GOALS, "--gamma", 0.2, "--epochs", 3, "--ssa", "--json", *files
    )
    history = learned.json["history"]
    assert [(h["epoch"], h["task"]) for h in history] == [
        (e, t) for e in (1, 2, 3) for t in range(1, 8)
    ]
    assert all(entry.keys() >= SOLVE_KEYS for entry in history)
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")
    solve = "solve", "maze", SEVEN_GOALS, "--goal", 7, "--json"
    adapted = cli(*solve, "--prior", tmp_path / "p.json").json
    assert adapted["search_steps"] * 100 < cli(*solve).json["search_steps"]


def test_demo_reports_decreasing_costs(cli):
    costs = cli("demo", "--json").json["epoch_costs"]
    assert costs[-1] * 100 < costs[0]
    assert "Kt 28.7744" in cli("demo").out


def test_sample_lists_solutions_with_their_probabilities(cli):
    report = cli(
        "sample", "maze", SEVEN_GOALS, "--goal", 2, "--runs", 2000, "--keep", 3, "--json"
    ).json
    assert report["solutions"] > len(report["samples"]) == 3
    assert all(
        0 < sample["probability"] < 1 > sample["limit_probability"] for sample in report["samples"]
    )


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("learn", "maze", SEVEN_GOALS, "--gamma", 1), "gamma"),
        (("learn", "maze", SEVEN_GOALS, "--gamma", "nan"), "gamma"),
        (("learn", "maze", SEVEN_GOALS, "--save-prior", "no/such/p.json"), "cannot write"),
        (("learn", "maze", SEVEN_GOALS, "--plot", "costs.doc"), ".png"),
        (("solve", "maze", SEVEN_GOALS), "--goal"),
        (("solve", "maze", SEVEN_GOALS, "--goal", 9), "no goal 9"),
        (("solve", "maze", "missing.txt"), "cannot read"),
        (("solve", "maze", SEVEN_GOALS, "--goal", 1, "--max-length", 10**9), "length"),
        (("solve", "maze", SEVEN_GOALS, "--goal", 1, "--prior", SEVEN_GOALS), "not a jaxals prior"),
        (("run", "maze", SEVEN_GOALS, "--goal", 1, "--program", "jump 2 1"), "not allowed at that"),
        (("--processes", 2, "demo"), "--coordinator"),
        (("solve", "labyrinth"), "No such command"),
        (("solve", "maze", SEVEN_GOALS, "--goal", "first"), "--goal"),
    ],
)
def test_bad_input_exits_with_2(cli, arguments, expected_message):
    completed = cli(*arguments)
    assert (completed.code, completed.out, completed.err.count("\n")) == (2, "", 1)
    assert expected_message in completed.err


def test_out_of_memory_error_names_batch_size(cli, monkeypatch):
    def allocate_too_much(*arguments):
        jnp.zeros((2**23, 2**23)).block_until_ready()

    monkeypatch.setattr(Executor, "run", allocate_too_much)
    completed = cli("solve", "maze", SEVEN_GOALS, "--goal", 1)
    assert completed.code == 2
    assert "--batch-size" in completed.err


def test_objects_render_in_a_notebook():
    maze = Maze.example("seven-goals")
    run = jaxals.learn(MazeMachine(), maze.tasks()[:4], gamma=0.5, epochs=4, ssa=True)
    assert all(value._repr_png_().startswith(b"\x89PNG") for value in (maze, run, run.prior))
    assert run.history[0].result.text in run.history[0].result._repr_html_()
    costs, crosses = plots.learning(run).axes[0].lines
    assert list(costs.get_ydata()) == run.epoch_costs
    assert set(crosses.get_xdata()) == {e.epoch for e in run.history if e.undone_at is not None}


def test_learning_under_a_shorter_limit_keeps_the_priors_other_rows(cli, tmp_path):
    before, path = skewed_prior(MazeMachine(), 5), tmp_path / "prior.json"
    before.save(path)
    files = "--prior", path, "--save-prior", path
    assert cli("learn", "maze", SEVEN_GOALS, "--goal", 1, "--max-length", 3, *files).code == 0
    after = jaxals.Prior.load(path, MazeMachine())
    assert (after.probabilities[3:] == before.probabilities[3:]).all()
    assert (after.rows()[0] != before.rows()[0]).all()


def test_a_stack_too_large_to_index_is_refused(cli, tmp_path):
    (tmp_path / "wide.trl").write_text("64 63\n" + ("#" * 64 + "\n") * 63)
    completed = cli(
        "solve", "ant", tmp_path / "wide.trl", "--max-length", 1024, "--batch-size", 2**18
    )
    assert completed.code == 2
    assert "--batch-size" in completed.err


@pytest.mark.parametrize("verb", ["solve", "run", "learn", "improve", "sample", "census"])
def test_help_lists_every_machine(cli, verb):
    completed = cli(verb, "--help")
    assert completed.code == 0
    assert {"ant", "controller", "examples", "maze", "turing", "weights"} <= {
        *completed.out.split()
    }


def test_solve_imports_no_display_library_and_no_other_machine_command():
    script = """
import sys
from jaxals.cli import main
try:
    main(["solve", "maze", sys.argv[1]])
finally:
    print(*sys.modules)
"""
    command = [sys.executable, "-c", script, DATA / "small.txt"]
    completed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    modules = set(completed.stdout.split())
    assert "jaxals.cli.machines.maze" in modules
    assert not modules & {"rich", "matplotlib", "jaxals.cli.machines.ant"}
    if sys.version_info >= (3, 15):  # Earlier versions ignore `__lazy_modules__`.
        unused = "cli.commands.learn", "learning.mining", "machines.ant", "machines.sygus"
        assert not modules & {f"jaxals.{name}" for name in unused}


def test_the_package_exposes_its_public_modules_and_imports_lazily():
    script = """
import sys, jaxals, jaxals.machines
print("jax" in sys.modules, jaxals.bits.Packed.__name__, jaxals.operators.__name__)
"""
    imports_eagerly = str(sys.version_info < (3, 15))
    assert run_script(script).stdout.split() == [imports_eagerly, "Packed", "jaxals.operators"]


def test_a_mistyped_verb_gets_a_suggestion(cli):
    assert "Did you mean 'solve'?" in cli("solv").err
