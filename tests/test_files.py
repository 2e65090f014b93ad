import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import PurePosixPath, PureWindowsPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep import cache
from sweep.errors import MachineError, SweepError
from sweep.files import require_space, safe_name, write_atomic
from sweep.workload.usercode import UserFunction
from sweep.workspace import Workspace


@given(st.one_of(st.text(), st.sampled_from(["..", "a/../b", "C:\\x", "NUL", "con.txt", "a."])))
def test_a_safe_name_is_one_plain_component(name):
    safe = safe_name(name)
    assert PurePosixPath(safe).parts == PureWindowsPath(safe).parts == (safe,)
    assert safe.strip(".") == safe
    assert safe.split(".")[0] not in ("nul", "con")
    assert name == name.swapcase() or safe != safe_name(name.swapcase())


def test_a_file_is_replaced_while_a_reader_has_it_open(tmp_path):
    file = tmp_path / "f"
    write_atomic(file, "old")
    reader = file.open(encoding="utf-8")
    threading.Timer(0.3, reader.close).start()
    write_atomic(file, "new é")
    assert file.read_text(encoding="utf-8") == "new é"
    assert list(tmp_path.iterdir()) == [file]


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    resource = pytest.importorskip("resource", reason="needs a limit on file size")
    file = tmp_path / "f"
    write_atomic(file, "old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(MachineError, match="Free some disk space"):
            write_atomic(file, bytes(2**21))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_text(encoding="utf-8") for path in tmp_path.iterdir()] == ["old"]


def test_too_little_space_is_found_beforehand(tmp_path):
    with pytest.raises(MachineError, match="MiB free"):
        require_space(tmp_path, 2**60)


def test_the_cache_drops_the_least_recently_used(tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEP_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("SWEEP_CACHE_GB", str(2500 / 2**30))
    for age, name in enumerate("abc"):
        folder = cache.entry("kind", name, lambda to: (to / "f").write_bytes(bytes(1000)))
        os.utime(folder, (age, age))
    assert cache.lookup("kind", "a")
    assert cache.prune() == 1000
    assert [name for name in "abc" if cache.lookup("kind", name)] == ["a", "c"]


def test_two_who_make_one_entry_at_once_both_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEP_CACHE_DIR", str(tmp_path))
    together, replace = threading.Barrier(2, timeout=0.3), cache.replace

    def replace_together(*paths):
        with suppress(threading.BrokenBarrierError):
            together.wait()
        replace(*paths)

    monkeypatch.setattr(cache, "replace", replace_together)
    with ThreadPoolExecutor(2) as pool:
        made = [pool.submit(cache.entry, "kind", "a", lambda to: (to / "f").touch()) for _ in "12"]
    assert [each.result() for each in made] == [cache.lookup("kind", "a")] * 2


def test_a_tilde_that_names_no_user_is_no_crash():
    assert Workspace.at("~no such user/work").root.name == "work"
    with pytest.raises(SweepError, match="Cannot read"):
        UserFunction.read("~no such user/f.py:f")
