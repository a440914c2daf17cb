"""Replacing a file. The full disk and the mount point are real, in a mount namespace."""

import os
import subprocess
import sys
import textwrap

import pytest
import required_parts
from hermes_gensyn_delphi.base.files import create_file, replace_file

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


def on_a_small_disk(folder, setup, script):
    """Runs `script` in `folder`, which is a disk of 16 KiB, after the shell commands in `setup`."""
    code = "from pathlib import Path\nfrom hermes_gensyn_delphi.base.files import replace_file\n"
    shell = f'mount -t tmpfs -o size=16k tmpfs "$0" && cd "$0" && {setup} && exec "$@"'
    python = [sys.executable, "-P", "-c", code + textwrap.dedent(script)]
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", shell, folder, *python]
    done = subprocess.run(command, capture_output=True, text=True)
    if "unshare" in done.stderr:
        required_parts.missing("the right to make a mount namespace")
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_new_file_and_its_folders_are_private_and_an_old_one_keeps_its_mode(tmp_path):
    replace_file(file := tmp_path / "a/b/file", b"one")
    assert [x.stat().st_mode & 0o777 for x in (file, *file.parents[:2])] == [0o600, 0o700, 0o700]
    file.chmod(0o640)
    replace_file(file, b"two")
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"two", 0o640)
    assert list(file.parent.iterdir()) == [file]


def test_link_stays_a_link(tmp_path):
    (target := tmp_path / "dotfile").write_text("old")
    (link := tmp_path / "link").symlink_to(target)
    replace_file(link, b"new")
    assert (link.is_symlink(), target.read_text()) == (True, "new")


def test_file_and_then_its_name_are_synced(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    replace_file(file := tmp_path / "file", b"one")
    assert synced == [file.stat().st_ino, tmp_path.stat().st_ino]


@needs_root
def test_root_keeps_a_files_owner_and_gives_a_new_one_to_its_folders(tmp_path):
    os.chown(tmp_path, 10_000, 10_001)
    replace_file(file := tmp_path / "folder/file", b"one")
    assert {(x.stat().st_uid, x.stat().st_gid) for x in (file, file.parent)} == {(10_000, 10_001)}
    os.chown(file, 10_002, 10_003)
    replace_file(file, b"two")
    assert (file.stat().st_uid, file.stat().st_gid) == (10_002, 10_003)


def test_file_that_must_be_new_replaces_none(tmp_path):
    create_file(file := tmp_path / "file", b"one")
    with pytest.raises(FileExistsError):
        create_file(file, b"two")
    assert (file.read_bytes(), list(tmp_path.iterdir())) == (b"one", [file])


TOO_MUCH = """
    try:
        replace_file(Path({0!r}), bytes(100_000))
    except OSError as error:
        print(error.filename, error.strerror, sep="\\n")
    print(Path({0!r}).read_text(), *sorted(Path({0!r}).parent.iterdir()))
"""


def test_full_disk_names_the_file_and_leaves_it_whole_with_no_litter(tmp_path):
    said = on_a_small_disk(tmp_path, "printf old > file", TOO_MUCH.format("file"))
    assert said == ["file", "No space left on device", "old file"]


@pytest.mark.parametrize("folder", ["rw", "ro"])
def test_mount_point_is_written_in_place_and_survives_a_full_disk(tmp_path, folder):
    setup = (
        "printf 'a long old text' > real && mkdir etc && mount -t tmpfs tmpfs etc && touch etc/file"
        f" && mount --bind real etc/file && mount -o remount,{folder} etc"
    )
    script = """
    replace_file(Path("etc/file"), b"new")
    print(Path("real").read_text())
    """
    said = on_a_small_disk(tmp_path, setup, script + TOO_MUCH.format("etc/file"))
    assert said == ["new", "etc/file", "No space left on device", "new etc/file"]
