import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lowdim
from lowdim import InputError
from lowdim.core.files import replacing

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs POSIX limits, permissions and links")


def replace(path, text):
    with replacing(path) as temporary:
        temporary.write_text(text)


def test_no_writer_loses_a_file_to_a_full_disk_or_a_kill(tmp_path):
    script = Path(__file__).with_name("full_disk_script.py")
    result = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stderr) == (-signal.SIGKILL, "")
    assert (tmp_path / "killed.csv").read_text() == "earlier"
    lines = result.stdout.splitlines()
    assert len(lines) > 70
    for line in lines:
        name, _, fate, outcome = line.split("\t")
        assert fate == "kept", line
        assert outcome.startswith(f"InputError: Cannot write {tmp_path / name}"), line
        assert outcome.endswith(": File too large."), line


def test_links_permissions_and_owners_are_kept(tmp_path):
    replace(path := tmp_path / "file", "old")
    path.chmod(0o640)
    if not os.getuid():
        os.chown(path, 1234, 5678)
    before = path.stat()
    (tmp_path / "link").symlink_to(path)
    replace(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert path.read_text() == "new"
    after = path.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)


@pytest.mark.parametrize(("locked", "message"), [("data", "the folder .*data is"), ("file", "the file is")])
@pytest.mark.parametrize("output", ["data/file", "link"])
def test_what_is_read_only_is_refused(tmp_path, monkeypatch, locked, message, output):
    (tmp_path / "data").mkdir()
    replace(tmp_path / "data" / "file", "old")
    (tmp_path / "link").symlink_to(tmp_path / "data" / "file")
    monkeypatch.setattr(
        os, "access", lambda path, _: path.resolve().name != locked
    )  # root may write anything
    with pytest.raises(InputError, match=message + " read-only"):
        replace(tmp_path / output, "new")
    assert (tmp_path / "link").read_text() == "old"


def test_a_name_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("~old.npy", np.random.default_rng(0).normal(size=(30, 3)))
    lowdim.fit("~old.npy", "pca", 2).save("~old.lowdim")
    assert lowdim.load("~old.lowdim").encode("~old.npy").shape == (30, 2)
