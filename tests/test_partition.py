"""The CPU's division of work, for more cores than the machine that runs the tests may have."""

import itertools

import numpy as np
import pytest
from fastmlp import _cpu
from fastmlp.architecture import Architecture
from fastmlp.recipes import Recipes
from fastmlp.scaling import Standardizer
from hypothesis import given, settings
from hypothesis import strategies as st

LANES, PANEL = 16, 64  # the partition is shown as on AVX-512


def split_of(sizes, rows, threads, recipe="gradient"):
    recipes = Recipes(Architecture.checked(sizes, "relu", None, None, 0.0), Standardizer())
    plan = recipes.gradient(False, False) if recipe == "gradient" else recipes.predict()
    return plan, *_cpu.chosen_split(plan, rows, threads)


@settings(max_examples=100)
@given(
    rows=st.integers(1, 600),
    grain=st.sampled_from([1, LANES]),
    columns=st.integers(1, 700),
    parts=st.sampled_from([1, 2, 3, 7, 16, 64]),
)
def test_shares_cover_a_matrix_once_and_evenly(rows, grain, columns, parts):
    covered = np.zeros((rows, -(-columns // LANES) * LANES), int)
    for index in range(parts):
        area = 0
        for top, bottom, left, right in _cpu.share_of(rows, grain, columns, index, parts):
            assert top % grain == 0
            covered[top:bottom, left:right] += 1
            area += (bottom - top) * (right - left)
        whole_grains = -(-rows // grain) * grain * covered.shape[1]
        assert area <= whole_grains / parts + grain * (PANEL + 1)
    assert (covered == 1).all()


@pytest.mark.parametrize("threads", [16, 64])
@pytest.mark.parametrize("recipe", ["gradient", "predict"])
@pytest.mark.parametrize(
    ("sizes", "rows"),
    [([32, 64, 64, 64, 3], 100_000), ([1024] * 4 + [16], 1024), ([784, 2000, 1500, 10], 65_536)],
)
def test_large_work_uses_the_cores_in_modest_memory(sizes, rows, recipe, threads):
    plan, teams, members, tile_rows = split_of(sizes, rows, threads, recipe)
    assert 0.75 * threads <= teams * members <= threads
    parameters = sum((a + 1) * b for a, b in itertools.pairwise(sizes))
    per_team = 4 * (tile_rows * sum(plan.widths) + (recipe == "gradient") * parameters)
    assert teams * per_team <= threads * 16 * 2**20


@pytest.mark.parametrize("threads", [2, 16, 64])
def test_small_work_gets_one_thread(threads):
    assert split_of([2, 16, 16, 1], 32, threads)[1:3] == (1, 1)
    assert split_of([17, 64, 64, 6], 1, threads, "predict")[1:3] == (1, 1)


def test_middling_work_gets_some_of_the_threads():
    _, teams, members, _ = split_of([54, 128, 128, 7], 256, 64)
    assert 1 < teams * members < 64


def test_small_weights_are_split_by_samples_and_large_ones_by_weights():
    assert split_of([32, 64, 64, 3], 16_384, 2)[1:3] == (2, 1)
    assert split_of([2000, 2000, 2000], 64, 2)[1:3] == (1, 2)


def test_tiles_do_not_grow_with_the_batch():
    assert split_of([32, 64, 3], 10**9, 2)[3] <= 1024
    assert split_of([2**22, 4], 10**6, 2)[3] <= 2
