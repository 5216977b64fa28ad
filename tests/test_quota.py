"""Reading cgroup quotas, from files laid out as Linux lays them out."""

import pytest
from fastmlp.quota import core_quota

V1 = "4:memory:/other\n3:cpu,cpuacct:/job\n2:cpuset:/job\n"
PERIOD = {"cpu,cpuacct/job/cpu.cfs_period_us": "100000\n"}
LAYOUTS = {
    "container": ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
    "rounded up": ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
    "under one core": ("0::/\n", {"cpu.max": "1000 100000\n"}, 1),
    "no limit": ("0::/a\n", {"a/cpu.max": "max 100000\n"}, None),
    "tighter parent": ("0::/a/b\n", {"a/cpu.max": "3 1", "a/b/cpu.max": "8 1"}, 3),
    "tighter child": ("0::/a/b\n", {"a/cpu.max": "max 1", "a/b/cpu.max": "8 1"}, 8),
    "a sibling's": ("0::/a\n", {"b/cpu.max": "1 1"}, None),
    "host's path, container's mount": ("0::/docker/f00\n", {"cpu.max": "4 1"}, 4),
    "colon in the path": ("0::/a:b\n", {"a:b/cpu.max": "5 1"}, 5),
    "version 1": (V1, {"cpu,cpuacct/job/cpu.cfs_quota_us": "150000\n", **PERIOD}, 2),
    "version 1, no limit": (V1, {"cpu,cpuacct/job/cpu.cfs_quota_us": "-1\n", **PERIOD}, None),
    "nothing mounted": ("0::/\n", {}, None),
}


@pytest.mark.parametrize(("membership", "files", "cores"), LAYOUTS.values(), ids=LAYOUTS)
def test_core_quota(tmp_path, membership, files, cores):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert core_quota(str(tmp_path / "membership"), str(tmp_path)) == cores


def test_a_system_without_cgroups_has_no_quota(tmp_path):
    assert core_quota(str(tmp_path / "absent"), str(tmp_path)) is None
