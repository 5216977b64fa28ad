#!/usr/bin/env bash
# Installs the committed HEAD in clean environments outside the checkout, and runs it there.
#
#   tools/portability.sh [wheel] [cpus] [sdist] [git] [git-nvcc] [no-toolkit] [aarch64]
#
# Needs nvcc, python3.10 and python3.13 on the PATH, and these Debian packages: python3-venv
# python3-dev git g++ clang libomp-dev libc++-dev libc++abi-dev qemu-user g++-aarch64-linux-gnu.
# With no names it runs every check. WORK names a folder to keep. This is not part of CI.
set -euo pipefail
repo=$(cd "$(dirname "$0")/.." && pwd)
work=${WORK:-$(mktemp -d)}
[[ ${WORK:-} ]] || trap 'rm -rf "$work"' EXIT
mkdir -p "$work/tmp"
cd "$work"
unset PYTHONPATH FASTMLP_CUDA FASTMLP_OPENMP FASTMLP_ISA CUDACXX CUDA_PATH CXX
export TMPDIR=$work/tmp CUDAARCHS=${CUDAARCHS:-80-real} PIP_QUIET=1
# The same relative paths in every build, so that CMAKE_CXX_COMPILER_LAUNCHER=ccache gets hits.
export SKBUILD_BUILD_DIR=build CCACHE_BASEDIR=$work

# A GCC build with nvcc, made from the sdist, which must run with no GPU.
check_wheel() {
  rm -rf dist/*.whl
  tools/bin/pip wheel --no-cache-dir --no-deps --wheel-dir dist dist/*.tar.gz
  diff <(tools/bin/python -m zipfile -l dist/*.whl | awk 'NR > 1 { print $1 }' |
    grep -vE '\.dist-info/|/$|^fastmlp/_(cpu|cuda)\.[^/]*\.so$' | sort) \
    <(git -C source/python ls-files fastmlp | sort)
  new_environment python3 wheel dist/*.whl
  CUDA_VISIBLE_DEVICES='' \
    main_job wheel/bin/python -- 'with GCC' '\(OpenMP [0-9]+\)' 'built with CUDA.*unusable'
}

# Nehalem has no AVX, yet has the x86-64-v2 that NumPy needs. Haswell has AVX2 and no AVX-512.
check_cpus() {
  [[ -x wheel/bin/python ]] || check_wheel
  # NumPy's import tries its BLAS, which dies here if OPENBLAS_CORETYPE names the host's CPU.
  sed -i '/^ *_sanity_check()$/d' wheel/lib/python*/site-packages/numpy/__init__.py
  main_job qemu-x86_64 -cpu Nehalem wheel/bin/python -- 'instruction set: baseline'
  main_job qemu-x86_64 -cpu Haswell wheel/bin/python -- 'instruction set: avx2'
}

# Clang with its own OpenMP, no nvcc, and the oldest Python and dependencies allowed.
check_sdist() {
  local oldest
  oldest=$(grep '^dependencies' source/pyproject.toml | grep -oE '[a-z]+>=[0-9.]+' | tr '>' '=')
  CXX=clang++ without_nvcc new_environment python3.10 sdist dist/*.tar.gz $oldest
  main_job sdist/bin/python -- 'Clang' '\(OpenMP [0-9]+\)' 'built without CUDA'
  sdist/bin/pip install pytest hypothesis
  native_tests sdist/bin/python
}

# As near to a stock Mac as Linux gets: Clang, libc++, no OpenMP and no nvcc.
check_git() {
  CXX=clang++ CXXFLAGS=-stdlib=libc++ FASTMLP_OPENMP=OFF \
    without_nvcc new_environment python3.13 git "git+file://$work/source"
  main_job git/bin/python -- 'Clang' 'threads: 1 .*single-threaded' 'built without CUDA'
  git/bin/pip install pytest hypothesis
  native_tests git/bin/python
}

check_git-nvcc() {
  FASTMLP_CUDA=ON new_environment python3 git-nvcc "git+file://$work/source"
  main_job git-nvcc/bin/python -- 'built with CUDA'
}

check_no-toolkit() {
  if FASTMLP_CUDA=ON without_nvcc new_environment python3 no-toolkit dist/*.tar.gz &>refusal; then
    echo "FASTMLP_CUDA=ON installed without a toolkit" >&2
    return 1
  fi
  grep -A1 'FASTMLP_CUDA is ON, but no working nvcc' refusal
}

# Cross-compiled, and run in Debian's arm64 Python. apt's state is private: nothing is installed.
check_aarch64() {
  local arm=$work/aarch64 version
  rm -rf "$arm" && mkdir -p "$arm"/{lists,archives}/partial && touch "$arm/status"
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o Dir::State="$arm" -o Dir::State::status="$arm/status" -o Dir::Cache="$arm")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends \
    python3 libpython3-dev libgomp1 libstdc++6
  for package in "$arm"/archives/*.deb; do dpkg-deb -x "$package" "$arm/root"; done
  cat >"$arm/python" <<SCRIPT
#!/bin/sh
PYTHONPATH="$arm/site" exec qemu-aarch64 -L "$arm/root" "$arm/root/usr/bin/python3" "\$@"
SCRIPT
  chmod +x "$arm/python"
  version=$("$arm/python" -c 'import platform; print(platform.python_version())')
  tools/bin/pip install --target "$arm/site" --python-version "$version" --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    numpy safetensors tqdm pybind11 pytest hypothesis
  tools/bin/cmake -S source -B "$arm/build" --log-level WARNING -DFASTMLP_CUDA=OFF \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DPython_EXECUTABLE="$arm/python" \
    -DPython_INCLUDE_DIR="$arm/root/usr/include/python${version%.*}" \
    -DCMAKE_CXX_FLAGS="-idirafter $arm/root/usr/include"
  tools/bin/cmake --build "$arm/build"
  cp -r source/python/fastmlp "$arm/site"
  tools/bin/cmake --install "$arm/build" --prefix "$arm/site"
  main_job "$arm/python" -- 'instruction set: baseline' '\(OpenMP [0-9]+\)'
  # Emulation is slow: one forced split among threads, and none of the large cases.
  native_tests "$arm/python" -k '(3-teams or not cpu-) and not large and not test_sizes_around'
}

# Clones HEAD, litters it as a working tree would be, and checks that its sdist holds only HEAD.
prepare() {
  rm -rf source dist
  git clone --quiet "$repo" source
  new_environment python3 tools build cmake
  mkdir -p source/{build,.venv,.hypothesis,.pytest_cache,tests/__pycache__}
  touch source/{build,.venv,.hypothesis,.pytest_cache,tests/__pycache__}/junk source/csrc/junk.so
  tools/bin/python -m build --sdist --outdir dist source >/dev/null
  diff <(tar -tf dist/*.tar.gz | cut -d/ -f2- | grep -vx PKG-INFO | sort) \
    <(git -C source ls-files | sort)
}

# PYTHON FOLDER PACKAGE...
new_environment() {
  "$1" -m venv --clear "$2"
  "$2/bin/pip" install --no-cache-dir "${@:3}"
}

# CMake also looks in /usr/local/bin and the like, whatever the PATH is, so it is told not to.
without_nvcc() {
  echo "set(CMAKE_IGNORE_PATH $(type -aP nvcc | xargs -r dirname | xargs))" >no-nvcc.cmake
  CMAKE_TOOLCHAIN_FILE=$work/no-nvcc.cmake "$@"
}

# PYTHON... -- PATTERN...: fits, predicts, saves and loads. show_config must match each pattern.
main_job() {
  local python=() pattern
  while [[ $1 != -- ]]; do python+=("$1") && shift; done
  "${python[@]}" - <<'PYTHON' | tee config
import platform
import fastmlp
import numpy as np

print(f"Python {platform.python_version()}, NumPy {np.__version__}, {platform.machine()}")
fastmlp.show_config()
X = np.random.default_rng(0).standard_normal((1000, 2))
y = (X[:, 0] * X[:, 1] > 0).astype(int)
net = fastmlp.Network([2, 32, 2], loss="cross_entropy", seed=0)
net.fit(X, y, epochs=40, batch_size=32)
predicted = net.predict(X)
assert np.mean(predicted.argmax(1) == y) > 0.95
net.save("model.safetensors")
np.testing.assert_array_equal(fastmlp.Network.load("model.safetensors").predict(X), predicted)
PYTHON
  for pattern in "${@:2}"; do
    grep -qE "$pattern" config || { echo "show_config does not say: $pattern" >&2 && return 1; }
  done
}

# PYTHON OPTION...
native_tests() {
  "$1" -m pytest -q --devices cpu source/tests/test_{functions,kernels,products,passes}.py "${@:2}"
}

(($#)) || set -- wheel cpus sdist git git-nvcc no-toolkit aarch64
for name; do
  [[ $(type -t "check_$name") ]] || { echo "$0 has no check named $name" >&2 && exit 2; }
done
prepare
for name; do
  echo "== $name"
  "check_$name"
done
echo "passed: $*"
