import pytest

from streamreg.engine import cores

V1 = "cpu,cpuacct/cpu.cfs_"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/pod/job", {"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "800000 100000"}, 3),
        ("4:cpu,cpuacct:/docker/a1", {V1 + "quota_us": "50000", V1 + "period_us": "100000"}, 1),
        ("4:cpu,cpuacct:/", {V1 + "quota_us": "-1", V1 + "period_us": "100000"}, None),
        (None, {}, None),
    ],
)
def test_a_quota_is_read(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores.quota_cores(tmp_path) == expected


@pytest.mark.parametrize(("quota", "expected"), [(3, 3), (100, 64), (None, 64)])
def test_the_default_threads_honour_it(monkeypatch, quota, expected):
    monkeypatch.setattr(cores.os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(cores, "quota_cores", lambda: quota)
    assert cores.usable_cores() == expected
