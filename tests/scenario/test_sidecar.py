"""What etc/sidecar rests on. Namespaces stand in for containers, with the Compose file's users and
volumes and the recipe's config. Every path and port here is inside those namespaces."""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
import yaml
from harness import BUILD, ROOT, Worker, eventually, program, race
from harness.books import booked, tokens

RECIPE = ROOT / "etc/sidecar"
COMPOSE = yaml.safe_load((RECIPE / "compose.yaml").read_text())
SIDECAR, APP = COMPOSE["services"]["slotgate"], COMPOSE["services"]["app"]

MOUNT_VOLUMES = """
mount -t tmpfs -o "$1" tmpfs /dev/shm
mount -t tmpfs tmpfs /run
mkdir /run/slotgate
mount -t tmpfs -o "$2" tmpfs /run/slotgate
mount -t tmpfs tmpfs /var/lib
mkdir /var/lib/slotgate
chown "$3" /var/lib/slotgate
echo mounted
exec sleep infinity
"""


class Pod:
    """The volumes, held by a process of their own, and the containers that share them."""

    def __init__(self, scratch):
        self.scratch, self.folder = scratch, scratch.folder
        libraries = (BUILD / "client/.libs").glob("libslotgate.so.?")
        for path in [*map(program, ["slotgated", "slotgate", "worker"]), *libraries]:
            shutil.copy(path, self.folder)  # to where other users can reach it
        shutil.copy(RECIPE / "slotgate.conf", self.folder)
        del scratch.environment["SLOTGATE_SOCKET"]
        scratch.environment["LD_LIBRARY_PATH"] = str(self.folder)
        options = [COMPOSE["volumes"][name]["driver_opts"]["o"] for name in ("shm", "socket")]
        words = ["unshare", "--mount", "sh", "-ec", MOUNT_VOLUMES, "sh", *options, SIDECAR["user"]]
        self.holder = scratch.spawn(words, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline() == b"mounted\n"

    def container(self, service, name, *arguments, **options):
        """The program is process 1 of its own namespaces, and dies with the process returned."""
        user, group = service["user"].split(":")
        mode = "ro" if "socket:/run/slotgate:ro,nocopy" in service["volumes"] else "rw"
        words = f"""nsenter --target {self.holder.pid} --mount
            unshare --pid --ipc --net --uts --mount-proc --kill-child""".split()
        words += ["sh", "-ec", f'mount -o remount,bind,{mode} /run/slotgate; exec "$@"', "sh"]
        words += f"""setpriv --reuid {user} --regid {group} --no-new-privs --bounding-set -all
            --groups {",".join([group, *service.get("group_add", [])])} --pdeathsig keep""".split()
        return self.scratch.spawn([*words, self.folder / name, *arguments], **options)

    def command(self, service, *words):
        process = self.container(service, "slotgate", *words, stdout=subprocess.PIPE)
        return process.communicate()[0], process.returncode

    def json(self, *words):
        return json.loads(self.command(SIDECAR, *words, "--json")[0])

    def start_daemon(self):
        daemon = self.container(SIDECAR, "slotgated", "-c", self.folder / "slotgate.conf")
        eventually(lambda: self.command(SIDECAR, *SIDECAR["healthcheck"]["test"][2:])[1] == 0)
        return daemon

    def worker(self, service=APP):
        ours, theirs = socket.socketpair()
        with theirs:
            process = self.container(service, "worker", stdin=theirs, stdout=theirs)
        return Worker(self.scratch, ours, process.pid)


@pytest.fixture
def pod(daemon):
    if os.geteuid() or subprocess.run(["unshare", "--mount", "--pid", "--fork", "true"]).returncode:
        pytest.skip("it takes root, with the right to make namespaces")
    return Pod(daemon)


def inner_pid(worker):
    child = Path(f"/proc/{worker.pid}/task/{worker.pid}/children").read_text().strip()
    status = Path(f"/proc/{child}/status").read_text().splitlines()
    return next(line for line in status if line.startswith("NSpid")).split()[-1]


def test_containers_share_limits_and_outlive_each_other(pod):
    daemon = pod.start_daemon()
    doomed, first, second = pod.worker(), pod.worker(), pod.worker()
    assert [inner_pid(each) for each in (doomed, first, second)] == ["1"] * 3
    assert race([first, second], "check", user="ann", repeat=50) == {"ok": 60, "rate": 40}
    assert pod.command(APP, "status")[1] == 0 and pod.command(APP, "reload")[1] == 2
    assert not pod.worker({**APP, "group_add": []}).opened

    kept = first.acquire(user="bob")
    assert doomed.acquire(user="bob", input_tokens=10, output_tokens=0, repeat=4)
    assert second.acquire(user="bob").result == "concurrency"
    doomed.kill()
    eventually(lambda: booked(pod)[:2] == (4, 40))
    seats = second.acquire(user="bob", repeat=5).results
    assert seats == {"ok": 4, "concurrency": 1}, "the living worker keeps its seat"

    daemon.kill()
    eventually(lambda: pod.command(SIDECAR, "status")[1] == 2)
    assert first.settle(kept, usage=tokens(700))
    assert pod.worker().acquire(user="eve", then="settle", usage=tokens(200))
    pod.start_daemon()
    assert second.consume(user="eve", usage=tokens(60))
    assert booked(pod)[:2] == (7, 1000)


def test_a_backup_leaves_the_container_but_never_fills_its_volume(pod):
    pod.start_daemon()
    assert pod.command(SIDECAR, "backup", "-")[0].startswith(b"SQLite format 3")
    shrink = f"nsenter --target {pod.holder.pid} --mount mount -o remount,size=32m /var/lib"
    subprocess.run(shrink.split(), check=True)
    assert pod.command(SIDECAR, "backup", "-") == (b"", 2)
    assert "MiB free in state_dir" in "".join(pod.scratch.logs())
