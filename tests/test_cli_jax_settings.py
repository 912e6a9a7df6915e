"""The command line supplies defaults for JAX's settings and never overrides the user's."""

import json
import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.processes import DATA, start_command

# Replaces the connection to the coordinator by a function that records its arguments.
SCRIPT = """
import json, sys, jax
from jaxals.cli import main, report
recorded = {}
jax.distributed.initialize = lambda *args, **kwargs: recorded.update(kwargs)
try:
    main(sys.argv[1:])
except SystemExit:
    report.print_text(json.dumps(jax.config.values | recorded, default=str))
"""
HOST_OPTIONS = "--coordinator", "127.0.0.1:7000", "--processes", "2"
RUN = "run", "maze", DATA / "small.txt", "--program", "to-wall left"


def get_settings(home_directory, *arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if "JAX_" not in name}
    environment |= {"HOME": str(home_directory), "XDG_CACHE_HOME": str(home_directory)}
    completed = subprocess.run(
        [sys.executable, "-c", SCRIPT, *arguments],
        cwd=ROOT,
        env=environment | variables | {"JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
        check=True,
    )
    return json.loads(completed.stdout.splitlines()[-1])


def test_default_settings(tmp_path):
    settings = get_settings(tmp_path, *HOST_OPTIONS, *RUN)
    assert settings["jax_compilation_cache_max_size"] == 256 * 2**20
    assert settings["coordinator_bind_address"] == "127.0.0.1:7000"
    assert any(tmp_path.rglob("*-cache"))


def test_the_environment_takes_precedence(tmp_path):
    expected = {
        "jax_compilation_cache_max_size": 12345,
        "jax_persistent_cache_min_compile_time_secs": 7,
        "jax_enable_preemption_service": True,
    }
    variables = {name.upper(): str(value) for name, value in expected.items()}
    variables["JAX_COORDINATOR_BIND_ADDRESS"] = "127.0.0.1:7001"
    settings = get_settings(tmp_path, *HOST_OPTIONS, *RUN, **variables)
    assert {name: settings[name] for name in expected} == expected
    assert settings["coordinator_bind_address"] == "127.0.0.1:7001"


def test_the_users_cache_directory_gets_no_size_limit(tmp_path):
    cache_directory = str(tmp_path / "custom")
    settings = get_settings(tmp_path, *RUN, JAX_COMPILATION_CACHE_DIR=cache_directory)
    assert settings["jax_compilation_cache_dir"] == cache_directory
    assert settings["jax_compilation_cache_max_size"] == -1


@pytest.mark.parametrize(
    "address",
    ["127.0.0.1", "127.0.0.1:", "127.0.0.1:port", "127.0.0.1:0", "127.0.0.1:65536", "::1"],
)
def test_a_coordinator_without_a_valid_port_is_refused(cli, monkeypatch, address):
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **__: pytest.fail("not refused"))
    completed = cli("--coordinator", address, "--processes", 2, "demo")
    assert completed.code == 2
    assert "--coordinator must be HOST:PORT" in completed.err


def test_a_truncated_cache_entry_is_replaced_without_a_warning(tmp_path):
    def run_command():
        process = start_command(*RUN, "--json", JAX_COMPILATION_CACHE_DIR=str(tmp_path))
        out, err = process.communicate(timeout=180)
        assert (json.loads(out)["status"], "cache" in err) == ("incomplete", False)

    run_command()
    path = max(tmp_path.glob("*-cache"), key=lambda entry: entry.stat().st_size)
    for entry in tmp_path.glob("*-cache"):
        entry.write_bytes(entry.read_bytes()[:100])
    run_command()
    assert path.stat().st_size > 1000
