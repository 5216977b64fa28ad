"""`fit(comm=...)`, through mpiexec. The checks themselves are in rank_scenarios.py."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest
import rank_scenarios
from fastmlp.distributed import split_of
from hypothesis import given
from hypothesis import strategies as st

SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "MPIEXEC_TIMEOUT": "120",  # a hang ends as a failure
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",  # waiting ranks sleep, as there may be fewer cores
}


def outcomes_by_rank(ranks, folder, *arguments):
    pytest.importorskip("mpi4py")
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
    script = [sys.executable, "-m", "mpi4py", rank_scenarios.__file__, folder, *arguments]
    run = subprocess.run(
        [mpiexec, "-n", str(ranks), *script],
        env=os.environ | SETTINGS,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    outcomes = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
    assert run.returncode == 0, f"{run.stdout}\n{run.stderr}\nSo far: {outcomes}"
    assert len(outcomes) == ranks
    return outcomes


def assert_passed(outcomes, name):
    for rank, outcome in enumerate(outcomes):
        assert outcome[name] is None, f"on rank {rank}:\n{outcome[name]}"


@pytest.mark.external
@pytest.mark.parametrize("ranks", [2, 3])
def test_every_scenario(ranks, tmp_path):
    outcomes = outcomes_by_rank(ranks, tmp_path, "cpu")
    for name in rank_scenarios.SCENARIOS:
        assert_passed(outcomes, name)


@pytest.mark.external
def test_ranks_on_a_gpu(gpu, variant, tmp_path):
    names = [name for name in rank_scenarios.SCENARIOS if name.endswith("_one_process")]
    outcomes = outcomes_by_rank(2, tmp_path, variant.kind, *names)
    for name in names:
        assert_passed(outcomes, name)


@given(st.lists(st.integers(0, 40), min_size=1, max_size=6))
def test_an_epoch_takes_each_sample_once_and_in_proportion(counts):
    total, previous = sum(counts), [0] * len(counts)
    for samples in range(1, total + 1):
        earlier, taken = zip(
            *(split_of(samples, counts, r) for r in range(len(counts))), strict=True
        )
        assert sum(taken) == samples
        for rank, count in enumerate(counts):
            assert earlier[rank] == sum(taken[:rank])
            assert taken[rank] >= previous[rank]
            assert abs(taken[rank] - samples * count / total) < len(counts)
        previous = taken
    assert list(previous) == counts
