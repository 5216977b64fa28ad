#!/usr/bin/env bash
# Builds the CPU back end with AddressSanitizer and UBSan, and runs the native tests on it.
# Arguments go to pytest; with --devices sim, the CUDA sources are sanitized in the simulator.
set -euo pipefail
site=$PWD/build/sanitize/site
FASTMLP_CUDA=OFF python -m pip install --quiet --upgrade --no-deps --no-build-isolation \
  --target "$site" -Cbuild-dir=build/sanitize/cmake -Ccmake.define.FASTMLP_SANITIZE=ON \
  -Ccmake.define.CMAKE_CXX_FLAGS_RELEASE=-O1 .

# Python is not built with the sanitizer, so its runtime must be loaded first. It needs libstdc++
# by then to follow exceptions. Python itself leaks at exit.
PYTHONPATH=$site FASTMLP_SIM_SANITIZE=1 ASAN_OPTIONS=detect_leaks=0 \
  LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
  python -m pytest -n auto --devices cpu -m "not external" "$@"
