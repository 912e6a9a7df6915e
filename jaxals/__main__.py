import sys

from jaxals.cli import main

if not sys.flags.safe_path:
    # A user's `queue.py` in the current directory must not replace the module that JAX imports.
    sys.path.append(sys.path.pop(0))
main()
