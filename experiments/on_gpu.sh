#!/usr/bin/env bash
# The engine's tests, then the benchmark, on a GPU. The timeouts add up to less than 8 minutes.
# Arguments go to the benchmark.
set -uo pipefail
cd "$(dirname "$0")/.."
# Several processes share the device, the CUDA baselines among them.
export XLA_PYTHON_CLIENT_PREALLOCATE=false
timeout -k 5 25 python -c 'import jax; print(jax.__version__, jax.devices("gpu"))' || exit 1
# `load` spreads the tests of a file over the workers, since compilation dominates their time.
timeout -k 5 170 python -m pytest -q -n 12 --dist load \
    tests/test_{search,evaluate,census_and_sampling,turing,ant,context_search,bottom_up,multi_task}.py
test_status=$?
timeout -k 5 265 python -m experiments.benchmark --no-commands \
    --only '^(maze (small|large|long)|turing census|ant census|tutorial|turing, evaluate)' "$@"
exit $((test_status || $?))
