#!/usr/bin/env python3
"""Measure what profiling costs a JVM, beside the same async-profiler settings given by -agentpath.

Needs JDK 17 or later; run it under scripts/lib/isolate.sh. Prints Markdown, and fails if a target
is missed.
"""

import argparse
import contextlib
import os
import re
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from processes import (
    ROOT,
    Process,
    agent_on,
    ask_number,
    cpu_seconds,
    report_targets,
    started,
    status_mb,
)

WINDOW_SECONDS = 10
WINDOWS = 3
WARM_UP_SECONDS = 6
DEFAULTS = (
    "jfr,jfropts=31,jstackdepth=2048,event=ctimer,interval=10101010,alloc=524288,lock=1000000"
)

MAX_ADDED_LOSS = 0.01
MAX_ROTATION_LOSS = 0.01


def java(scratch: Path, *options: str) -> list[str]:
    heap = ["-Xms64m", "-Xmx64m", "-XX:+AlwaysPreTouch", "-XX:+UseSerialGC"]
    return ["java", *heap, *options, "-cp", str(scratch), "Service"]


def attach_cost(stoker: Path, scratch: Path, engine: str) -> list[float]:
    """Longest and total pause in ms, then the MB added. The JVM has no other cause to pause."""
    log = scratch / "safepoints"
    with started(*java(scratch, f"-Xlog:safepoint:file={log}::filecount=0")) as jvm:
        time.sleep(2)
        offset, before = log.stat().st_size, status_mb(jvm.pid, "VmRSS")
        with agent_on(
            stoker, scratch, jvm.pid, f"--jvm-engine={engine}", f"--output={scratch}/out"
        ):
            text, after = log.read_text()[offset:], status_mb(jvm.pid, "VmRSS")
    pauses = [int(ns) / 1e6 for ns in re.findall(r"Total: (\d+) ns", text)]
    return [max(pauses, default=0), sum(pauses), after - before]


def rotation_gaps(folder: Path) -> list[float]:
    """Seconds from the end of each recording to the start of the next, by their headers."""
    spans = sorted(struct.unpack(">32xqq", path.read_bytes()[:48]) for path in folder.iterdir())
    return [(start - sum(before)) / 1e9 for before, (start, _) in pairwise(spans)]


def losses(stoker: Path, scratch: Path, kept: Path) -> tuple[float, float]:
    """Throughput lost with -agentpath, and with stoker.

    The JVMs take turns on one CPU, so that they meet the same noise, and each one's throughput is
    its requests for each CPU second of the whole process.
    """
    pin = ["taskset", "-c", str(max(os.sched_getaffinity(0)))]
    library = stoker.with_name("libasyncProfiler.so")
    agentpath = f"-agentpath:{library}=start,quiet,{DEFAULTS},file={scratch}/agentpath.jfr"
    with contextlib.ExitStack() as stack:
        jvms = [
            stack.enter_context(started(*pin, *java(scratch, *options), "allocate"))
            for options in ([], [agentpath], [])
        ]
        files = f"--output={scratch}/out", f"--jvm-keep-recordings={kept}"
        stack.enter_context(
            agent_on(stoker, scratch, jvms[2].pid, "--jvm-engine=async-profiler", *files)
        )
        time.sleep(WARM_UP_SECONDS)

        def read(jvm: Process) -> tuple[float, float]:
            return ask_number(jvm), cpu_seconds(jvm.pid)

        first = [read(jvm) for jvm in jvms]
        time.sleep(WINDOWS * WINDOW_SECONDS)
        last = [read(jvm) for jvm in jvms]
    bare, *profiled = ((b[0] - a[0]) / (b[1] - a[1]) for a, b in zip(first, last, strict=True))
    return 1 - profiled[0] / bare, 1 - profiled[1] / bare


def measure(stoker: Path, scratch: Path, rounds: int) -> bool:
    print("| First attach | Longest pause | All pauses | RSS added |\n|---|---|---|---|")
    for engine in ("async-profiler", "jfr"):
        runs = [attach_cost(stoker, scratch, engine) for _ in range(rounds)]
        longest, paused, added = map(statistics.median, zip(*runs, strict=True))
        print(f"| {engine} | {longest:.1f} ms | {paused:.1f} ms | {added:.0f} MB |")

    folders = [scratch / f"kept-{n}" for n in range(rounds)]
    results = [losses(stoker, scratch, folder) for folder in folders]
    print("\n| Throughput lost | Median | Each round |\n|---|---|---|")
    for name, values in zip(("`-agentpath`", "stoker"), zip(*results, strict=True), strict=True):
        each = ", ".join(f"{value:.2%}" for value in values)
        print(f"| {name} | {statistics.median(values):.2%} | {each} |")

    added = statistics.median(ours - theirs for theirs, ours in results)
    gap = statistics.median(gap for folder in folders for gap in rotation_gaps(folder))
    return report_targets(
        [
            ("Share of throughput lost beyond `-agentpath`", added, MAX_ADDED_LOSS),
            ("Share of a window between two recordings", gap / WINDOW_SECONDS, MAX_ROTATION_LOSS),
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stoker", type=Path, default=ROOT / "build" / "stoker")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["javac", "-d", folder, ROOT / "bench" / "jvm" / "Service.java"], check=True)
        return 0 if measure(args.stoker.resolve(), Path(folder), args.rounds) else 1


if __name__ == "__main__":
    sys.exit(main())
