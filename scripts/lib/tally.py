"""Print "N passed, N failed, N skipped" over the cmocka cases and the pytest tests.

Usage: tally.py MESON_LOG MESON_STATUS PYTEST_XML PYTEST_STATUS
"""

import json
import re
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree


def count_program(tap: str, succeeded: bool) -> Counter[str]:
    counts: Counter[str] = Counter()
    for negation, rest in re.findall(r"^(not )?ok \d+(.*)", tap, re.MULTILINE):
        # cmocka 1.1.5 reports a skip as "not ok".
        counts["skipped" if "# SKIP" in rest else "failed" if negation else "passed"] += 1
    planned = sum(int(n) for n in re.findall(r"^1\.\.(\d+)$", tap, re.MULTILINE))
    counts["failed"] += max(planned - counts.total(), 0)
    if not succeeded or not planned:
        counts["failed"] = max(counts["failed"], 1)
    return counts


def count_meson(log: Path) -> Counter[str]:
    counts: Counter[str] = Counter()
    for line in log.read_text().splitlines():
        program = json.loads(line)
        counts += count_program(program.get("stdout", ""), program["result"] == "OK")
    return counts


def count_pytest(report: Path) -> Counter[str]:
    counts: Counter[str] = Counter()
    for case in ElementTree.parse(report).iter("testcase"):
        tags = {child.tag for child in case}
        if tags & {"failure", "error"}:
            counts["failed"] += 1
        elif case.get("name"):  # an interrupted test leaves an empty element
            counts["skipped" if "skipped" in tags else "passed"] += 1
    return counts


def count_run(count: Callable[[Path], Counter[str]], report: str, status: str) -> Counter[str]:
    """A runner that fails, or leaves no report, counts as a failure whatever it reported."""
    try:
        counts = count(Path(report))
    except (OSError, ValueError, ElementTree.ParseError) as error:
        print(f"cannot read {report}: {error}", file=sys.stderr)
        return Counter(failed=1)
    if status != "0":
        counts["failed"] = max(counts["failed"], 1)
    return counts


def main() -> int:
    meson_log, meson_status, pytest_xml, pytest_status = sys.argv[1:]
    counts = count_run(count_meson, meson_log, meson_status)
    counts += count_run(count_pytest, pytest_xml, pytest_status)
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
