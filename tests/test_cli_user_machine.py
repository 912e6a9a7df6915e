"""How the command line finds a factory, and what the user's code may print."""

import json
import os
import queue
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.test_cli_learning import FACTORIES

NOISY_FACTORY = """
import atexit, os, jax
print("import")
atexit.register(print, "exit")

class Noisy(Adder):
    def step(self, state, token, task):
        print("tracing")
        return super().step(state, token, task)

def create():
    print("factory")
    os.write(1, b"descriptor")
    return Noisy(), 5
"""


@pytest.fixture(autouse=True)
def isolate_imports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    for name in "good", "sibling":
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "name", ["my-machine.py", "queue.py", "queue", "numpy.py", "2 a.b.py", "sub/json.py"]
)
def test_a_factory_may_be_in_a_file_of_any_name(cli, tmp_path, name):
    path = tmp_path / (name.removesuffix(".py") + ".py")
    path.parent.mkdir(exist_ok=True)
    path.write_text("from sibling import create")
    path.with_name("sibling.py").write_text(FACTORIES)
    assert cli("solve", f"{name}:create", "--json").json["steps"] == 3
    assert sys.modules["queue"] is queue


def test_a_missing_file_is_not_replaced_by_another_of_its_name(cli, tmp_path):
    (tmp_path / "good.py").write_text(FACTORIES)
    sys.path.insert(0, str(tmp_path))
    refusal = cli("solve", "missing/good.py:create")
    assert (refusal.code, "there is no file missing/good.py" in refusal.err) == (2, True)
    (tmp_path / "missing").mkdir()
    (tmp_path / "missing" / "good.py").write_text(FACTORIES.replace("[5]", "[2]"))
    assert cli("solve", "missing/good.py:create", "--json").json["steps"] == 1


def test_what_a_machine_prints_goes_to_standard_error_under_json(tmp_path):
    (tmp_path / "queue.py").write_text(FACTORIES + NOISY_FACTORY)
    command = sys.executable, "-m", "jaxals", "solve", "queue.py:create", "--json"
    environment = os.environ | {"PYTHONPATH": f"{ROOT}:{os.environ.get('PYTHONPATH', ROOT)}"}
    if sys.version_info < (3, 15):  # There, `-m` imports JAX before it runs `__main__`.
        environment["PYTHONSAFEPATH"] = "1"
    completed = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert json.loads(completed.stdout)["steps"] == 3
    for word in "import", "factory", "descriptor", "tracing", "exit":
        assert word in completed.stderr
