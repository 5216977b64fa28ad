"""Forks, worker pools, other libraries, thread limits and memory, each in a fresh process."""

import os
import signal
import subprocess
import sys

import pytest
import scenarios
from fastmlp import _cpu

pytestmark = [
    pytest.mark.external,
    pytest.mark.skipif(sys.platform != "linux", reason="the scenarios read /proc"),
]
needs_openmp = pytest.mark.skipif(not _cpu.OPENMP, reason="built without OpenMP")

HUNG_SECONDS = 120


def run(scenario, *arguments, status=0, **variables):
    """What a scenario prints, under OpenMP's defaults but for `variables`."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "FASTMLP_ISA"))}
    with subprocess.Popen(
        [sys.executable, scenarios.__file__, scenario.__name__, *arguments],
        env=inherited | {"OPENBLAS_NUM_THREADS": "1"} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(timeout=HUNG_SECONDS)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)  # its children too
            raise
    assert process.returncode == status, errors
    return errors if status else output


@pytest.mark.parametrize(
    "scenario",
    [
        scenarios.fork_after_a_fit,
        scenarios.fork_while_another_thread_fits,
        scenarios.fork_while_another_thread_holds_the_network,
    ],
)
def test_a_forked_child_can_fit(scenario):
    run(scenario, OMP_NUM_THREADS="2")


@pytest.mark.parametrize("kind", ["fork", "spawn", "joblib"])
def test_pools_of_workers(kind):
    run(scenarios.pool_of_workers, kind, OMP_NUM_THREADS="2")


@pytest.mark.parametrize(
    "scenario", [scenarios.other_libraries_first, scenarios.other_libraries_last]
)
def test_either_import_order_with_pytorch_and_scikit_learn(scenario):
    run(scenario, OMP_NUM_THREADS="2")


@needs_openmp
@pytest.mark.parametrize(
    ("variables", "asked", "granted"),
    [
        ({"OMP_NUM_THREADS": "1"}, 1, [1]),
        ({"OMP_NUM_THREADS": "2"}, 2, [2]),
        ({"OMP_NUM_THREADS": "7", "OMP_THREAD_LIMIT": "3"}, 7, [2, 3]),
        ({"OMP_NUM_THREADS": "7", "OMP_THREAD_LIMIT": "1"}, 7, [1]),
        ({"OMP_NUM_THREADS": "7", "OMP_DYNAMIC": "true"}, 7, range(1, 8)),
    ],
    ids=["one", "two", "granted three", "granted one", "dynamic"],
)
def test_results_are_right_with_the_threads_that_openmp_grants(variables, asked, granted):
    count, used = map(int, run(scenarios.print_threads, **variables).split())
    assert count == asked
    assert used in granted


@pytest.mark.parametrize("limit", ["before import", "after import", "quota"])
def test_affinity_and_quotas_are_honoured(limit):
    assert run(scenarios.print_threads, limit) == "1 1\n"


@needs_openmp
def test_threadpoolctl_is_honoured():
    run(scenarios.threadpoolctl_limits)


@pytest.mark.parametrize("cap", ["baseline", "avx2", "avx512"])
def test_the_environment_caps_the_instruction_set(cap):
    order = ["baseline", "avx2", "avx512"]
    expected = min(cap, _cpu.instruction_set(_cpu.open_device("")), key=order.index)
    assert f"instruction set: {expected}\n" in run(scenarios.print_config, FASTMLP_ISA=cap)


def test_a_misspelt_instruction_set_lists_the_valid_ones():
    errors = run(scenarios.print_config, status=1, FASTMLP_ISA="avx")
    assert "ValueError: FASTMLP_ISA must be one of avx512, avx2, baseline" in errors


def test_a_fit_imports_no_package_but_numpy():
    imported = run(scenarios.print_imported_packages).split()
    assert [name for name in imported if not name.startswith(("_", "numpy", "cython"))] == [
        "fastmlp"
    ]


def test_memory_stays_flat_over_many_small_calls():
    assert float(run(scenarios.print_growth_over_many_calls)) < 1  # MiB: ten bytes a call


def test_a_long_input_is_not_copied_and_needs_no_more_scratch_memory():
    # In MiB. X takes 64, and a layer's values for all of it would take 128.
    assert float(run(scenarios.print_growth_over_long_input, OMP_NUM_THREADS="2")) < 4


@pytest.mark.parametrize("call", ["fit", "matmul"])
def test_the_interpreter_exits_cleanly_around_a_daemon_thread(call):
    assert "done" in run(scenarios.exit_during_a_daemon_threads_call, call)
