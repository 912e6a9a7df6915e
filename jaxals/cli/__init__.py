"""The command line: `jaxals VERB MACHINE ...`."""

import gc
import os
import sys

_GC_THRESHOLD = 20_000  # allocations between two collections; tracing makes many, and frees few


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit. `arguments` defaults to those of the process."""
    owns_process = arguments is None
    if owns_process:
        gc.disable()
    from jaxals.cli.app import run_app
    from jaxals.runtime.cancellation import is_device_busy

    if owns_process:
        # The imported modules live until exit, so no collection needs to traverse them.
        gc.freeze()
        gc.set_threshold(_GC_THRESHOLD)
        gc.enable()
    exit_code = run_app(arguments)
    if owns_process and is_device_busy():
        sys.stdout.flush()
        os._exit(exit_code)
    if owns_process:
        gc.freeze()  # The collections at exit would take longer than a small search.
    sys.exit(exit_code)
