"""JAX settings and multi-host start-up. A setting in the user's environment takes precedence."""

import os
import re
from pathlib import Path

import jax
import platformdirs

from jaxals import InputError, xla
from jaxals.cli.report import reserve_standard_output
from jaxals.engine import trace_cache

MAX_CACHE_BYTES = 256 * 2**20
_HEARTBEAT_TIMEOUT_SECONDS = 20
_ADDRESS = re.compile(r"(\[[\w:.%]+\]|[\w.-]+):(?P<port>[0-9]{1,5})", re.ASCII)


def configure_compilation_cache() -> None:
    # Eviction deletes files, so a directory that the user chose gets no default size limit.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("jaxals"))
        _set_default("jax_compilation_cache_max_size", MAX_CACHE_BYTES)
    _set_default("jax_persistent_cache_min_compile_time_secs", 0)
    xla.discard_unreadable_cache_entries()
    settings = jax.config.values
    directory = settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]
    is_local = directory and "://" not in directory
    trace_cache.set_directory(Path(directory, "jaxals-traces") if is_local else None)


def initialize_hosts(coordinator: str | None, process_count: int, process_id: int) -> None:
    if coordinator is None or process_count < 2 or not 0 <= process_id < process_count:
        raise InputError(
            "several hosts need --coordinator, --processes N above 1 and a --process-id below N"
        )
    address = _ADDRESS.fullmatch(coordinator)
    if not address or not 1 <= int(address["port"]) <= 65535:
        raise InputError(
            f"--coordinator must be HOST:PORT with a port from 1 to 65535, not {coordinator!r}"
        )
    # The CPU collectives library logs to standard output, which is reserved for the report.
    reserve_standard_output()
    # The preemption service installs a SIGTERM handler that only sets a flag.
    _set_default("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator,
        process_count,
        process_id,
        heartbeat_timeout_seconds=_HEARTBEAT_TIMEOUT_SECONDS,
        # JAX's default is to listen on every interface.
        coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or coordinator,
    )


def _set_default(name: str, value: object) -> None:
    if name.upper() not in os.environ:
        jax.config.update(name, value)
