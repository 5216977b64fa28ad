#!/bin/bash
# Builds fastmlp for this machine's GPU, runs the suite on it, runs a part of that under
# compute-sanitizer, and then benchmarks. It uses the active Python environment and no network.
#
#   bench/gpu_check.sh [--rehearse] [LOG_DIRECTORY]
#
# --rehearse needs no GPU: it builds for sm_90, tests in the simulator, leaves the sanitizer out,
# and runs the benchmarks small, on the CPU. TEST_SECONDS limits each test run, which then fails.
set -uo pipefail
cd "$(dirname "$0")/.."

rehearse=
if [[ ${1:-} == --rehearse ]]; then
  rehearse=$1
  shift
fi
python=${PYTHON:-python3}
work=$PWD/build/gpu-check
logs=${1:-$work/logs}
rm -rf "$work/site" "$work/failed"
mkdir -p "$work" "$logs"

export PYTHONPATH=$work/site${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
export JAX_COMPILATION_CACHE_DIR=$work/jax JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0

limited=(env OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 timeout -s INT -k 5 "${TEST_SECONDS:-0}")
pytest=("$python" -m pytest -q -p no:cacheprovider --durations 10)

# step NAME COMMAND...: logs a command, and shows the log's last $lines lines, or more if it fails.
step() {
  local name=$1 start=$SECONDS verdict=passed shown=${lines:-1}
  shift
  if ! "$@" >"$logs/$name.log" 2>&1; then
    verdict=FAILED shown=40
    echo "$name" >>"$work/failed"
  fi
  printf '== %s %s in %d s\n%s\n' "$name" $verdict $((SECONDS - start)) \
    "$(tail -n "$shown" "$logs/$name.log")"
  [[ $verdict == passed ]]
}

build() {
  FASTMLP_CUDA=ON CUDAARCHS=$1 "$python" -m pip install --no-index --no-deps \
    --no-build-isolation --target "$work/site" -Cbuild-dir="$work/cmake" . &&
    "$python" -c 'import fastmlp; fastmlp.show_config()'
}

suite() {
  "${limited[@]}" "${pytest[@]}" "$@"
}

# sanitized TOOL PYTEST_ARGUMENTS...
sanitized() {
  local tool=$1
  shift
  "${limited[@]}" compute-sanitizer --tool "$tool" --error-exitcode 1 \
    "${pytest[@]}" --devices cuda tests/test_{training,passes,products,gpu_runtime}.py "$@"
}

# JAX takes as long to compile as fastmlp does, so it fills its cache meanwhile.
step jax-compile "$python" bench/gpu_training.py --compile $rehearse &
if [[ $rehearse ]]; then
  step build build 90-real &&
    step suite suite --devices sim -n auto tests/test_gpu_runtime.py
elif step build build native; then
  step memcheck sanitized memcheck \
    -k 'everything_at_once or any_strides_and_nothing or streamed_data or test_jacobian' &
  step racecheck sanitized racecheck -k everything_at_once &
  step suite suite --devices cuda -n auto --maxprocesses 8
fi
wait

# Only now are the GPU and the processors free of other work.
if [[ -d $work/site ]]; then
  lines=+1 step kernels "$python" bench/gpu_kernels.py $rehearse
  lines=+1 step training "$python" bench/gpu_training.py $rehearse
fi

echo "Done in $SECONDS s. The logs are in $logs."
if [[ -e $work/failed ]]; then
  echo "Failed: $(xargs <"$work/failed")"
  exit 1
fi
