"""A target in a runc container, with its own pids and mounts, and a binary that is only there."""

import json
import subprocess
import uuid
from pathlib import Path

import pytest
from native import (
    check_chains,
    check_cpu_total,
    check_wall,
    check_whole,
    install,
    record,
    start_gated,
)

INSIDE = "/srv/shop/contained"


@pytest.fixture
def contain(root, lab, builds, tmp_path):
    """Starts the C program in a container, and returns runc and the program's pid out here."""
    bundle, name = tmp_path / "bundle", f"stoker-test-{uuid.uuid4().hex}"
    runc = ["runc", "--root", tmp_path / "runc"]
    run = [*runc, "run", "--no-new-keyring", "--bundle", bundle, name]
    install(builds["c"], bundle / "rootfs", INSIDE)

    def configure(*args):
        spec = {
            "ociVersion": "1.0.2",
            "root": {"path": "rootfs", "readonly": True},
            "process": {
                "args": [INSIDE, *map(str, args)],
                "cwd": "/",
                "user": {"uid": 54321, "gid": 54321},
            },
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
            ],
            "linux": {"namespaces": [{"type": kind} for kind in ("pid", "mount", "ipc", "uts")]},
        }
        (bundle / "config.json").write_text(json.dumps(spec))

    def start(*args):
        configure(*args)
        program = start_gated(lab, *run)
        state = json.loads(subprocess.check_output([*runc, "state", name]))
        assert f"NSpid:\t{state['pid']}\t1\n" in Path(f"/proc/{state['pid']}/status").read_text()
        assert not Path(INSIDE).exists()
        return program, state["pid"]

    configure(0.001)
    probe = subprocess.run(run, input="\n", capture_output=True, text=True)
    if any(text in probe.stderr for text in ("not permitted", "read-only file", "denied")):
        pytest.skip(f"runc may not make a container here: {probe.stderr.strip()}")
    assert probe.returncode == 0, probe.stderr
    yield start
    subprocess.run([*runc, "delete", "--force", name], check=True)


def test_chains_and_total(lab, contain, sampler):
    program, pid = contain(6, "threads", 4)
    recording = record(lab, program, sampler, "--interval", "1s", pid=pid)
    check_chains(recording.samples(), "c")
    check_whole(recording.samples())
    check_cpu_total(recording, 99, 4)


def test_wall(lab, contain, sampler):
    program, pid = contain(3, "sleepers")
    options = ["--events", "wall", "--thread-names", "--interval", "1s"]
    check_wall(record(lab, program, sampler, *options, pid=pid), "contained")
