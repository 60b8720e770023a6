"""A live JVM whose profile is known in advance, read back from a server."""

import socket

import pytest
from support import ROOT
from workload import ENGINES, TYPES, check_totals, profile_workload, read_stacks


@pytest.mark.parametrize(
    "engine, server_kind, upload_format",
    [
        ("async-profiler", "receiver", "pprof"),
        ("async-profiler", "pyroscope", "pprof"),
        ("async-profiler", "pyroscope", "collapsed"),
        ("jfr", "receiver", "pprof"),
        ("jfr", "pyroscope", "pprof"),
    ],
)
def test_workload_adds_up(request, lab, engine, server_kind, upload_format):
    server = request.getfixturevalue(server_kind)
    jvm = lab.java("Workload", "gate", ready="waiting")
    options = ["--server", server.url, "--format", upload_format, "--label", "env=a test"]
    truth, _ = profile_workload(lab, jvm, jvm.pid, engine, "--jvm-engine", engine, *options)

    expected = {"host": socket.gethostname(), "runtime": "jvm", "env": "a test", "engine": engine}
    type_ids = {type_id for ids in TYPES[upload_format].values() for type_id in ids}
    for type_id in type_ids & server.type_ids(service_name="Workload"):
        (labels,) = server.label_sets(type_id, service_name="Workload")
        assert expected.items() <= labels.items()
    stacks = read_stacks(server, upload_format, service_name="Workload", **expected)
    check_totals(stacks, truth, engine)


@pytest.mark.full
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("version", [8, 11, 21, 25])
def test_other_jdks(lab, receiver, version, engine):
    java = ROOT / ".cache" / f"jdk-{version}" / "bin" / "java"
    assert java.exists(), f"{java} is missing: run tests/rigs/install-jdks.sh"
    # JDK 8's first compiler takes memory from the heap without telling either engine. With
    # default flags they saw only 29% and 41% of allocBig's bytes.
    flags = ["-XX:-FastTLABRefill"] if version == 8 else []
    jvm = lab.start(java, *flags, *lab.java_command("Workload", "gate")[1:])
    jvm.wait_for("waiting")
    options = ["--jvm-engine", engine, "--server", receiver.url]
    truth, _ = profile_workload(lab, jvm, jvm.pid, engine, *options)
    check_totals(read_stacks(receiver, engine=engine), truth, engine)
