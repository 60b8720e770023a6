"""A live JVM whose profile is known in advance, read back from a server."""

import socket

import ingest
import pytest
from running import thread_cpu_ns
from support import total, wait_until

BURNER_CPU_NS = 12 * 10**9
# The names of Workload's threads begin with these.
WORKERS = ("burner", "sleeper", "acceptor", "idle-parker", "big-", "small-", "monitor-", "lock-")

TYPES = {
    "pprof": {
        "cpu": ingest.CPU,
        "wall": ingest.WALL,
        "alloc": ingest.ALLOC_IN_TLAB,
        "monitor": ingest.MONITOR,
        "park": ingest.PARK,
    },
    "collapsed": {
        "cpu": ingest.CPU,
        "wall": ingest.COLLAPSED_WALL,
        "alloc": ingest.COLLAPSED_ALLOC,
        "monitor": ingest.COLLAPSED_LOCK,
        "park": ingest.COLLAPSED_LOCK,
    },
}


def profile_workload(lab, *agent_args):
    """Return what the program says it did, with the kernel's cpu time of its threads."""
    jvm = lab.java("Workload", "gate", ready="waiting")
    agent = lab.agent(
        "--pid", jvm.pid, "--events", "cpu,wall,alloc,lock", "--interval", "3s", *agent_args
    )
    agent.wait_for_target(jvm.pid, engine="async-profiler")
    jvm.send_line()
    wait_until(lambda: thread_cpu_ns(jvm.pid).get("burner", 0) > BURNER_CPU_NS, "work", 240)
    jvm.send_line()
    jvm.wait_for("sleeper_ns")
    times = thread_cpu_ns(jvm.pid)
    assert not any(agent.status()["drops"].values())
    agent.stop()

    waiting, ready, summary = jvm.finish().splitlines()
    assert (waiting, ready) == ("waiting", "ready")
    truth = {key: int(value) for key, value in (pair.split("=") for pair in summary.split())}
    truth["cpu_ns"] = sum(ns for name, ns in times.items() if name.startswith(WORKERS))
    return truth


def check_totals(stacks, truth):
    ratio = total(stacks["cpu"], "Workload.burnHeavy") / total(stacks["cpu"], "Workload.burnLight")
    measured = {
        "cpu_ns": total(stacks["cpu"], "java/lang/Thread.run"),
        "sleeper_ns": total(stacks["wall"], "Workload.sleeper"),
        "big_bytes": total(stacks["alloc"], "Workload.allocBig"),
        "small_bytes": total(stacks["alloc"], "Workload.allocSmall"),
        "monitor_ns": total(stacks["monitor"], "Workload.waitForMonitor"),
        "lock_ns": total(stacks["park"], "Workload.waitForLock"),
    }
    print(
        f"heavy:light {ratio:.2f}", {key: f"{measured[key] / truth[key]:.3f}" for key in measured}
    )
    # Four standard deviations for the 1,200 samples of the burner.
    assert 2.2 < ratio < 4.2
    tolerance = {"cpu_ns": 0.10, "sleeper_ns": 0.05}
    for key, value in measured.items():
        assert value == pytest.approx(truth[key], rel=tolerance.get(key, 0.15)), key

    assert total(stacks["cpu"], "Workload.sleeper") < 0.01 * truth["cpu_ns"]
    assert total(stacks["park"], "Workload.idleParker") == 0
    assert max(frames.count("Workload.recurse") for frames in stacks["cpu"]) == 300
    for name in ("Workload.größe计算", "Workload.astral\U0001d4b3"):
        assert total(stacks["cpu"], name) > 0


@pytest.mark.parametrize(
    "server_kind, upload_format",
    [("receiver", "pprof"), ("pyroscope", "pprof"), ("pyroscope", "collapsed")],
)
def test_workload_adds_up(request, lab, server_kind, upload_format):
    server = request.getfixturevalue(server_kind)
    truth = profile_workload(
        lab, "--server", server.url, "--format", upload_format, "--label", "env=a test"
    )

    types = TYPES[upload_format]
    assert set(types.values()) <= server.type_ids(service_name="Workload")
    expected = {"host": socket.gethostname(), "runtime": "jvm", "env": "a test"}
    for type_id in types.values():
        (labels,) = server.label_sets(type_id, service_name="Workload")
        assert expected.items() <= labels.items()
    stacks = {name: server.stacks(type_id, **expected) for name, type_id in types.items()}
    check_totals(stacks, truth)
