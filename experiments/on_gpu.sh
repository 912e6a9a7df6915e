#!/usr/bin/env bash
# The tests of every job, then their timings, on a GPU. The timeouts add up to less than 10 minutes.
# Arguments go to the benchmark. Mining needs oeis-2017.stripped.gz in $JAXALS_PUBLIC_DATA.
# With JAX_PLATFORMS=cpu it checks the same steps on a CPU, without timeouts.
set -uo pipefail
cd "$(dirname "$0")/.."
# Several processes share the device, the CUDA baselines among them.
export XLA_PYTHON_CLIENT_PREALLOCATE=false
platform=gpu timeout_factor=1
if [ "${JAX_PLATFORMS:-}" = cpu ]; then platform=cpu timeout_factor=0; fi
failed_steps=()

run_step() {
    local name=$1 seconds=$2
    shift 2
    echo "== $name"
    timeout -k 5 $((seconds * timeout_factor)) python "$@" || failed_steps+=("$name")
}

run_step device 20 -c "import jax; print(jax.__version__, jax.devices('$platform'))"
[ ${#failed_steps[@]} = 0 ] || exit 1
# `load` spreads the tests of a file over the workers, since compilation dominates their time.
run_step tests 190 -m pytest -q -n auto --maxprocesses 14 --dist load \
    tests/test_{search,evaluate,census_and_sampling,turing,ant,context_search}.py \
    tests/test_{grammar_batch,bottom_up,sequence,multi_task,mining}.py
run_step benchmark 150 -m experiments.benchmark --no-commands \
    --only '^(maze (small|large|long, seed 147)|turing census, 5 states, cap 14|turing, evaluate)' "$@"
run_step "batch evaluation" 40 -m experiments.benchmark.tree_outputs
run_step "bottom-up search" 50 -m experiments.bottom_up
run_step mining 120 -m jaxals mine sequence "${JAXALS_PUBLIC_DATA:-.}/oeis-2017.stripped.gz" --time-limit 60
if [ ${#failed_steps[@]} != 0 ]; then
    printf 'failed: %s\n' "${failed_steps[@]}"
    exit 1
fi
