"""Saving where the file system has other owners and limits."""

import errno
import os
import shutil
import stat

import pytest
from routes import clicks

import bayesbandit as bb

OTHER = 54321
as_root = pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="makes others' files")


@pytest.fixture
def others_file(tmp_path):
    path = tmp_path / "shop.bandit"
    clicks(500).save(path)
    os.chown(path, OTHER, OTHER + 1)
    path.chmod(0o660)
    return path


def refuse(code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    return refuse


@as_root
@pytest.mark.parametrize("may_give_away", [True, False])
def test_the_owner_stays(others_file, monkeypatch, may_give_away):
    if not may_give_away:
        monkeypatch.setattr(os, "chown", refuse(errno.EPERM))
    clicks(5).save(others_file)
    now = others_file.stat()
    assert (now.st_uid, now.st_gid, stat.S_IMODE(now.st_mode)) == (OTHER, OTHER + 1, 0o660)
    assert len(bb.load(others_file).arms) == 5
    assert list(others_file.parent.iterdir()) == [others_file]


@as_root
def test_a_failed_copy_into_anothers_file_leaves_the_new_one(others_file, monkeypatch):
    monkeypatch.setattr(os, "chown", refuse(errno.EPERM))
    monkeypatch.setattr(shutil, "copyfileobj", refuse(errno.ENOSPC))
    with pytest.raises(OSError, match="No space"):
        clicks(5).save(others_file)
    (new,) = others_file.parent.glob(".shop.bandit.*.new")
    assert len(bb.load(new).arms) == 5


@pytest.mark.skipif(os.name != "posix", reason="Windows limits the whole path")
@pytest.mark.parametrize("name", ["x" * 255, "🎰" * 63], ids=["letters", "emoji"])
def test_the_longest_name_is_saved(tmp_path, name):
    for n_arms in (2, 5):
        clicks(n_arms).save(tmp_path / name)
        assert len(bb.load(tmp_path / name).arms) == n_arms


def test_only_the_file_must_reach_the_disk(tmp_path, monkeypatch):
    path, fsync, fail = tmp_path / "shop.bandit", os.fsync, refuse(errno.EINVAL)
    monkeypatch.setattr(
        os, "fsync", lambda fd: fail() if stat.S_ISDIR(os.fstat(fd).st_mode) else fsync(fd)
    )
    clicks(5).save(path)
    monkeypatch.setattr(os, "fsync", refuse(errno.EIO))
    with pytest.raises(OSError, match="Input/output"):
        clicks(2).save(path)
    assert len(bb.load(path).arms) == 5
    assert list(tmp_path.iterdir()) == [path]
