import json
import math
import os
import signal
from pathlib import Path
from typing import NamedTuple

import jax
import pytest
from hypothesis import HealthCheck, settings

from jaxals.cli import main
from jaxals.engine import executors, scheduler, tuning

jax.config.update("jax_numpy_rank_promotion", "warn")
jax.config.update("jax_numpy_dtype_promotion", "strict")
os.environ["JAX_NUMPY_DTYPE_PROMOTION"] = "strict"  # for subprocesses
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    # The schedule fixtures hold no state, so the examples of one test can share them.
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored, and commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """One temporary cache for all workers and subprocesses, in place of the user's cache."""
    base_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        base_directory = base_directory.parent
    cache_directory = str(base_directory / "compiled")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = cache_directory
    jax.config.update("jax_compilation_cache_dir", cache_directory)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def patch_tuning(monkeypatch, **fields):
    for name in ("CPU", "GPU"):
        monkeypatch.setattr(tuning, name, getattr(tuning, name)._replace(**fields))


@pytest.fixture(params=["depth-first", "depth-first-wide", "lockstep", "lockstep-wide"])
def schedule(request, monkeypatch):
    """Runs a search, census or sampling on each schedule, with the wide executors off and on."""
    patch_tuning(monkeypatch, allows_depth_first=request.param.startswith("depth-first"))
    is_wide = request.param.endswith("wide")
    monkeypatch.setattr(scheduler, "_WARM_UP_SECONDS", 0 if is_wide else math.inf)
    if is_wide:
        monkeypatch.setattr(executors.DepthFirstExecutor, "first_quota", 4)
        monkeypatch.setattr(executors.LockstepExecutor, "first_quota", 4)
        patch_tuning(monkeypatch, tail_size=2)
        # With equal tiles, the narrow and the wide executors share one compilation.
        monkeypatch.setattr(tuning, "CPU", tuning.CPU._replace(wide_tile=tuning.CPU.narrow_tile))
    return request.param


@pytest.fixture(params=["default", "lockstep"])
def evaluation_schedule(request, monkeypatch):
    """Runs `evaluate` as the device does by default (sequentially on a CPU), and in lockstep."""
    if request.param == "lockstep":
        patch_tuning(monkeypatch, allows_depth_first=False, evaluates_sequentially=False)


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process."""

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return CommandResult(exit_info.value.code or 0, *capsys.readouterr())

    return run_command


@pytest.fixture
def public_file():
    """Finds a third-party data file that the repository does not include, or skips the test."""
    directory = Path(os.environ.get("JAXALS_PUBLIC_DATA", ROOT.parent / "shared/data/public"))

    def find_file(name):
        if not (directory / name).exists():
            pytest.skip(f"{name} is not in {directory} (JAXALS_PUBLIC_DATA)")
        return directory / name

    return find_file
