import multiprocessing
import threading

import pytest

from lcdetect.core.cpu_quota import read_cpu_quota
from lcdetect.core.threads import map_threaded, resolve_thread_count


def wait_at_barrier(_=None):
    """Pass a two-party barrier, which succeeds only if two threads run concurrently."""
    barrier = threading.Barrier(2)
    return sorted(map_threaded(lambda _: barrier.wait(20), range(2), threads=2))


def test_nested_map_runs_on_calling_thread():
    def is_inner_map_serial(_):
        return {threading.get_ident()} == set(map_threaded(lambda _: threading.get_ident(), range(50), threads=4))

    assert all(map_threaded(is_inner_map_serial, range(6), threads=3))
    assert wait_at_barrier() == [0, 1]


def test_error_propagates_and_pool_stays_usable():
    with pytest.raises(ZeroDivisionError):
        map_threaded(lambda value: 1 / (value - 7), range(1000), threads=3)
    assert wait_at_barrier() == [0, 1]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork")
def test_forked_child_gets_new_thread_pool():
    wait_at_barrier()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(wait_at_barrier) == [0, 1]


@pytest.mark.parametrize(
    ("cgroups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/pod/job", {"pod/job/cpu.max": "800000 100000", "pod/cpu.max": "300000 100000"}, 3),
        ("4:cpu,cpuacct:/docker/1\n0::/", {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "50000"}, 4),
        ("4:cpu:/job", {"cpu/job/cpu.cfs_quota_us": "100000", "cpu/job/cpu.cfs_period_us": "100000"}, 1),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_cpu_quota_is_read_from_cgroup_files(tmp_path, cgroups, files, expected):
    contents = {"proc/self/cgroup": cgroups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert read_cpu_quota(tmp_path) == expected


def test_there_is_no_cpu_quota_without_cgroups(tmp_path):
    assert read_cpu_quota(tmp_path) is None


@pytest.mark.parametrize(("quota", "expected"), [(None, 8), (3, 3), (20, 8)])
def test_default_thread_count_respects_the_cpu_quota(monkeypatch, quota, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr("lcdetect.core.threads.read_cpu_quota", lambda: quota)
    assert resolve_thread_count(None) == expected
