#!/usr/bin/env bash
# Runs clang-tidy on the C++ that a build folder compiled. The kernels' source is read once, as
# AVX-512. clang-tidy does not parse .cu files.
set -euo pipefail
python - "$1" <<'PYTHON' | xargs -P "$(getconf _NPROCESSORS_ONLN)" -n 1 clang-tidy --quiet -p "$1/tidy"
import json, pathlib, sys

build = pathlib.Path(sys.argv[1])
commands = json.loads((build / "compile_commands.json").read_text())
last_of_each = {each["file"]: each for each in commands if each["file"].endswith(".cpp")}
for each in last_of_each.values():
    each["command"] = each["command"].replace("-fopenmp", "")  # clang cannot read GCC's omp.h
(build / "tidy").mkdir(exist_ok=True)
(build / "tidy/compile_commands.json").write_text(json.dumps(list(last_of_each.values())))
print(*last_of_each, sep="\n")
PYTHON
