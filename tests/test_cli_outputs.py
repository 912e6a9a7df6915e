"""Output options never replace an input, another output or a file of another kind."""

import json
import shutil
import signal
from functools import partial
from pathlib import Path

import pytest

import jaxals
from jaxals import storage
from jaxals.machines import MazeMachine
from tests.mazes import skewed_prior
from tests.processes import DATA, FAULTS

SOLVE = "solve", "maze", "maze.txt", "--goal", 1
LEARN = "learn", "maze", "maze.txt", "--goal", 1
RUN = "run", "maze", "maze.txt", "--goal", 1, "--program", "to-wall left"
IMPROVE = "improve", "maze", "maze.txt", "--goal", 1
CENSUS = "census", "turing", "--states", 2, "--max-steps", 6
LEARN_IN_PLACE = "learn", "maze", "maze.txt", "--prior", "prior.json", "--save-prior", "prior.json"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(DATA / "seven-goals.txt", "maze.txt")
    skewed_prior(MazeMachine(), 5).save("prior.json")


def read_files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def assert_refused(cli, arguments, expected_message):
    files_before = read_files()
    completed = cli(*arguments)
    assert (completed.code, completed.out) == (2, "")
    assert expected_message in completed.err
    assert read_files() == files_before


@pytest.mark.parametrize(
    "arguments",
    [
        (*SOLVE, "--save", "maze.txt"),
        (*SOLVE, "--checkpoint", "maze.txt"),
        (*SOLVE, "--prior", "prior.json", "--save", "prior.json"),
        (*SOLVE, "--checkpoint", "c", "--save", "c"),
        (*SOLVE, "--save", "out.svg", "--plot", "out.svg"),
        (*LEARN, "--checkpoint", "c", "--save-prior", "c"),
        (*LEARN, "--plot", "out.png", "--plot-prior", "out.png"),
        ("learn", "maze", DATA / "small.txt", "maze.txt", "--save-prior", "maze.txt"),
        (*CENSUS, "--checkpoint", "c", "--distribution", "c"),
        ("census", "ant", "maze.txt", "--size", 3, "--max-steps", 9, "--checkpoint", "maze.txt"),
    ],
)
def test_one_path_in_two_roles_is_refused(cli, arguments):
    assert_refused(cli, arguments, "is the same file as")


@pytest.mark.parametrize("alias", ["symlink", "hardlink", "directory/../maze.txt", "here/maze.txt"])
def test_an_alias_of_the_task_file_is_refused(cli, alias):
    Path("symlink").symlink_to("maze.txt")
    Path("hardlink").hardlink_to("maze.txt")
    Path("directory").mkdir()
    Path("here").symlink_to(Path.cwd())
    assert_refused(cli, (*SOLVE, "--save", alias), "same file as the task file")


def test_a_dangling_symlink_to_another_output_is_refused(cli):
    Path("link").symlink_to("c")
    assert_refused(cli, (*SOLVE, "--checkpoint", "c", "--save", "link"), "same file")


@pytest.mark.parametrize(
    "arguments",
    [
        (*SOLVE, "--save"),
        (*SOLVE, "--plot"),
        (*RUN, "--plot"),
        (*IMPROVE, "--plot"),
        (*LEARN, "--save-prior"),
        (*LEARN, "--plot-prior"),
        (*CENSUS, "--distribution"),
    ],
)
def test_an_unrelated_file_is_not_replaced(cli, arguments):
    Path("logo.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg"/>')
    assert_refused(cli, (*arguments, "logo.svg"), "is not a jaxals")


def test_a_jaxals_file_of_another_kind_is_not_replaced(cli):
    assert cli(*SOLVE, "--checkpoint", "c", "--save", "result.json").code == 0
    assert_refused(cli, (*SOLVE, "--save", "prior.json"), "is not a jaxals result")
    assert_refused(cli, (*SOLVE, "--save", "c"), "is not a jaxals result")
    assert_refused(cli, (*LEARN, "--save-prior", "result.json"), "is not a jaxals prior")
    assert_refused(cli, (*SOLVE, "--checkpoint", "result.json"), "not a jaxals checkpoint")


@pytest.mark.parametrize(
    "arguments",
    [
        (*SOLVE, "--save", "result.json"),
        (*SOLVE, "--plot", "path.png"),
        (*SOLVE, "--plot", "path.svg"),
        (*SOLVE, "--plot", "path.PDF"),
        (*LEARN, "--save-prior", "learned.json"),
        (*CENSUS, "--distribution", "outputs.csv"),
    ],
)
def test_an_empty_file_and_an_earlier_output_are_replaced(cli, arguments):
    path = Path(arguments[-1])
    path.touch()
    for _ in range(2):
        previous_inode = path.stat().st_ino
        assert cli(*arguments).code == 0
        assert path.stat().st_ino != previous_inode


def test_unusable_outputs_are_refused_before_the_search(cli):
    Path("loop").symlink_to("loop")
    assert_refused(cli, (*SOLVE, "--save", "loop"), "cannot write")
    assert_refused(cli, (*SOLVE, "--save", "."), "cannot write")
    plot_examples = "solve", "examples", FAULTS / "plus-one.csv", "--plot", "out.png"
    assert_refused(cli, plot_examples, "no picture")


def test_a_file_created_during_the_search_is_not_replaced(cli, monkeypatch):
    original_search = jaxals.search

    def create_file_and_search(*args, **kwargs):
        Path("result.json").write_text("notes")
        return original_search(*args, **kwargs)

    monkeypatch.setattr(jaxals, "search", create_file_and_search)
    completed = cli(*SOLVE, "--save", "result.json", "--json")
    assert (completed.code, completed.json["status"]) == (2, "solved")
    assert Path("result.json").read_text() == "notes"


@pytest.mark.parametrize(
    "arguments",
    [(*SOLVE, "--save"), (*LEARN, "--save-prior"), (*CENSUS, "--distribution")],
)
def test_the_result_is_printed_when_a_save_fails(cli, monkeypatch, arguments):
    def fail_write(path, content):
        raise jaxals.InputError(f"cannot write {path}: No space left on device")

    monkeypatch.setattr(storage, "write_atomically", fail_write)
    completed = cli(*arguments, "output", "--json")
    assert completed.code == 2
    assert completed.json["seconds"] > 0
    assert "No space left" in completed.err


def test_learning_nothing_keeps_the_existing_prior(cli):
    files_before = read_files()
    completed = cli(*LEARN, "--max-phase", 1, "--save-prior", "prior.json")
    assert completed.code == 1
    assert read_files() == files_before
    assert "prior.json is unchanged" in completed.err


def compute_expected_prior(cli, epochs):
    options = "--prior", "prior.json", "--save-prior", "expected.json", "--epochs", epochs
    assert cli("learn", "maze", "maze.txt", *options).code == 0
    return Path("expected.json").read_text()


@pytest.mark.parametrize("stop", ["time limit", "signal"])
def test_in_place_learning_resumes(cli, monkeypatch, stop):
    expected, original_learn = compute_expected_prior(cli, epochs=2), jaxals.learn
    command = *LEARN_IN_PLACE, "--checkpoint", "c", "--epochs", 2

    def interrupt_in_second_epoch(progress):
        if "epoch 2" in progress.note:
            signal.raise_signal(signal.SIGINT)

    def learn_until_interrupted(*args, **kwargs):
        return original_learn(*args, **kwargs | {"progress": interrupt_in_second_epoch})

    if stop == "signal":
        with monkeypatch.context() as patch:
            patch.setattr(jaxals, "learn", learn_until_interrupted)
            assert cli(*command).code == 130
    else:
        for _ in range(5):
            assert cli(*command, "--time-limit", 1e-9).code == 1
    assert cli(*command).code == 0
    assert Path("prior.json").read_text() == expected


def test_completed_in_place_learning_can_be_repeated_and_extended(cli):
    expected = {epochs: compute_expected_prior(cli, epochs) for epochs in (1, 2)}
    for epochs in (1, 1, 2, 2):
        assert cli(*LEARN_IN_PLACE, "--checkpoint", "c", "--epochs", epochs).code == 0
        assert Path("prior.json").read_text() == expected[epochs]


def test_a_new_checkpoint_starts_from_the_updated_prior(cli):
    command = *LEARN_IN_PLACE, "--checkpoint", "c"
    assert cli(*command).code == 0
    expected = compute_expected_prior(cli, epochs=1)
    Path("c").unlink()
    assert cli(*command, "--time-limit", 1e-9).code == 1
    assert cli(*command).code == 0
    assert Path("prior.json").read_text() == expected


def test_an_old_checkpoint_does_not_undo_later_learning(cli):
    assert cli(*LEARN_IN_PLACE, "--checkpoint", "c").code == 0
    assert cli(*LEARN_IN_PLACE).code == 0
    assert_refused(cli, (*LEARN_IN_PLACE, "--checkpoint", "c"), "prior")


def test_the_starting_prior_record_replaces_no_other_file(cli):
    Path("c.start").write_text(json.dumps({"notes": []}))
    assert_refused(cli, (*LEARN_IN_PLACE, "--checkpoint", "c"), "c.start")


@pytest.mark.parametrize("flag", ["--save-prior", "--checkpoint"])
def test_a_file_that_another_run_will_rewrite_is_refused(cli, tmp_path, monkeypatch, flag):
    path, learn, refusals = tmp_path / "shared.json", jaxals.learn, []
    command = "learn", "maze", DATA / "small.txt", flag, path

    def start_second_run(progress):
        if jaxals.learn is not learn:
            monkeypatch.setattr(jaxals, "learn", learn)
            refusals.append(cli(*command))

    monkeypatch.setattr(jaxals, "learn", partial(learn, progress=start_second_run))
    assert cli(*command).code == 0
    assert (refusals[0].code, "in use by another run" in refusals[0].err) == (2, True)
    assert not [*tmp_path.glob(".*.lock")]
    assert cli(*command).code == 0
