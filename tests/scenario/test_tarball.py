"""What goes into a release. `make distcheck` builds and tests one."""

import subprocess

from harness import ROOT


def fill(source, destination):
    destination.mkdir()
    words = [ROOT / "etc/fill-tarball", source, destination]
    return subprocess.run(words, stderr=subprocess.PIPE, text=True)


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_it_takes_what_git_tracks_and_names_what_it_leaves(tmp_path):
    checkout, release, again = tmp_path / "checkout", tmp_path / "release", tmp_path / "again"
    subprocess.run(["git", "init", "-q", checkout], check=True)
    (checkout / "new folder").mkdir()
    (checkout / "new folder/café").touch(0o755)
    subprocess.run(["git", "-C", checkout, "add", "."], check=True)
    (checkout / "forgotten").touch()
    assert "may lack it: forgotten" in fill(checkout, release).stderr
    assert fill(release, again).returncode == 0
    assert files_in(release) == files_in(again) == {".files", "new folder/café"}
    assert (again / "new folder/café").stat().st_mode & 0o100

    (checkout / "new folder/café").unlink()
    assert fill(checkout, tmp_path / "short").returncode != 0
    assert "needs a git checkout" in fill(tmp_path / "again/new folder", tmp_path / "none").stderr
