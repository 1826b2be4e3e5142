"""The build cache under concurrent, killed and damaged builds."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from support import ROOT, cli, python

from mobilegemm.toolchain import compile as compiling
from mobilegemm.toolchain import eviction, fingerprint, link
from mobilegemm.toolchain.cache import cached, digest


def start_build(cache, out):
    command = [sys.executable, "-m", "mobilegemm", "build", "--target", "x86", "-o", out]
    environment = os.environ | {"MOBILEGEMM_CACHE": str(cache)}
    return subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    out = tmp_path_factory.mktemp("clean")
    cli("build", "--target", "x86", "-o", out)
    return contents(out)


def test_eight_processes_fill_one_empty_cache(tmp_path, clean):
    builds = [start_build(tmp_path / "cache", tmp_path / str(index)) for index in range(8)]
    assert [build.wait(600) for build in builds] == [0] * 8
    assert all(contents(tmp_path / str(index)) == clean for index in range(8))


def test_a_killed_build_and_a_damaged_cache_recover(tmp_path, clean):
    cache = tmp_path / "cache"
    build = start_build(cache, tmp_path / "out")
    while not list(cache.glob("*/*.draft-*")):
        assert build.poll() is None
        time.sleep(0.002)
    os.killpg(build.pid, signal.SIGKILL)
    build.wait()
    assert start_build(cache, tmp_path / "out").wait(600) == 0
    assert contents(tmp_path / "out") == clean
    assert not list(cache.glob("*/*.draft-*"))

    for path in (*cache.glob("*/*/*.so"), *cache.glob("*/*/gemm.o")):
        path.write_bytes(path.read_bytes()[:100])
    assert start_build(cache, tmp_path / "again").wait(600) == 0
    assert contents(tmp_path / "again") == clean


def test_a_cached_build_runs_no_tool(tmp_path, clean, monkeypatch):
    monkeypatch.setattr(compiling, "run", None)
    monkeypatch.setattr(link, "run", None)
    cli("build", "--target", "x86", "-o", tmp_path)
    assert contents(tmp_path) == clean


def test_an_unwritable_cache_is_explained():
    with pytest.raises(AssertionError, match="Set MOBILEGEMM_CACHE to a writable folder"):
        python("import mobilegemm as mg; mg.isa()", MOBILEGEMM_CACHE="/proc/nowhere")


def test_the_host_library_follows_the_list_of_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(
        fingerprint, "TARGETS", shutil.copytree(fingerprint.TARGETS, tmp_path / "targets")
    )
    before = fingerprint.fingerprint.__wrapped__()
    (fingerprint.TARGETS / "cores" / "arm.toml").write_text("[cores]")
    assert fingerprint.fingerprint.__wrapped__() != before


ENTRY_BYTES = 900_000


@pytest.fixture
def small_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MOBILEGEMM_CACHE", str(tmp_path))
    monkeypatch.setenv("MOBILEGEMM_CACHE_MB", "3")
    return tmp_path


def entry(name):
    """Three fit the small cache, even once it is cut to nine tenths."""
    return cached(digest(name), lambda folder: (folder / "data").write_bytes(bytes(ENTRY_BYTES)))


def set_back(folder, seconds):
    for path in folder.rglob("*"):
        os.utime(path, (time.time() - seconds,) * 2)
    return folder


def test_the_least_recently_used_entries_make_room(small_cache):
    first, second, third = (set_back(entry(name), 900 - n) for n, name in enumerate("abc"))
    assert entry("a") == first
    fourth = entry("d")
    assert [x.exists() for x in (first, second, third, fourth)] == [True, False, True, True]
    assert not second.with_suffix(".lock").exists()
    assert (entry("b") / "data").stat().st_size == ENTRY_BYTES


def test_a_killed_builds_draft_is_evicted_too(small_cache):
    draft = entry("a").rename(entry("a").with_suffix(".draft-1"))
    set_back(draft, 900)
    assert all(entry(name).exists() for name in "bcd") and not draft.exists()


def test_a_running_build_keeps_what_it_has_used_until_it_is_killed(small_cache):
    """It began 100 s ago, and used four entries since, which is more than the cache may hold."""
    code = (
        "import sys, time; from mobilegemm.toolchain.cache import in_use\n"
        "now = time.time(); time.time = lambda: now - 100\n"
        "with in_use(): print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, **pipes) as running:
        running.stdout.readline()
        older = set_back(entry("older"), 900)
        used = [set_back(entry(name), 50) for name in "abcd"]
        entry("e")
        assert all(x.exists() for x in used) and not older.exists()
        running.kill()
    entry("f")
    assert sum(x.exists() for x in used) == 1 and not list(small_cache.glob("leases/*"))


def test_an_entry_that_is_used_while_it_is_being_evicted_stays(small_cache, monkeypatch):
    oldest, remove = set_back(entry("a"), 900), eviction._remove
    monkeypatch.setattr(eviction, "_remove", lambda *x: entry("a") and remove(*x))
    assert all(entry(name).exists() for name in "bcd")
    assert cached(digest("a"), None) == oldest


def test_a_limit_that_is_no_number_is_explained(monkeypatch):
    monkeypatch.setenv("MOBILEGEMM_CACHE_MB", "2GB")
    assert "MOBILEGEMM_CACHE_MB is '2GB'" in cli("verify", status=2).stderr


def test_a_cache_that_has_everything_but_takes_no_lock_is_explained(small_cache, tmp_path_factory):
    """Files stand in the way, since permissions don't stop root."""
    (small_cache / "locks").touch(), (small_cache / "leases").touch()
    out = tmp_path_factory.mktemp("out")
    error = cli("generate", "--target", "x86", "-o", out, status=1).stderr
    assert "Set MOBILEGEMM_CACHE to a writable folder" in error
