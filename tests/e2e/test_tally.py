"""The last line of scripts/test must not hide a failure."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

PASSING = "def test_a(): pass\n"
MIXED = (
    PASSING + "def test_b(): assert 0\ndef test_c(absent): pass\n"
    "def test_d(): __import__('pytest').skip()\n"
)


@pytest.mark.parametrize(
    ("tap", "result", "module", "expected"),
    [
        ("1..2\nok 1 - a\nnot ok 2 # SKIP b\n", "OK", PASSING, (2, 0, 1)),
        ("1..2\nok 1 - a\nnot ok 2 - b\n", "FAIL", MIXED, (2, 3, 1)),
        ("1..3\nok 1 - a\n", "FAIL", PASSING, (2, 2, 0)),
        ("1..1\nok 1 - a\n", "FAIL", PASSING, (2, 1, 0)),
        ("", "TIMEOUT", "import absent\n", (0, 2, 0)),
        ("1..1\nok 1 - a\n", "OK", "import os; os._exit(0)\n", (1, 1, 0)),
    ],
    ids=["skip", "failures", "crash", "leak at exit", "nothing ran", "no report"],
)
def test_tally(tap, result, module, expected):
    Path("unit.json").write_text(json.dumps({"stdout": tap, "result": result}) + "\n")
    Path("test_sample.py").write_text(module)
    inner = subprocess.run([sys.executable, "-m", "pytest", "--junitxml=e2e.xml", "test_sample.py"])
    reports = ["unit.json", str(int(result != "OK")), "e2e.xml", str(inner.returncode)]
    tally = subprocess.run(
        [sys.executable, ROOT / "scripts/lib/tally.py", *reports], capture_output=True, text=True
    )
    assert tally.stdout == "{} passed, {} failed, {} skipped\n".format(*expected)
    assert tally.returncode == (1 if expected[1] else 0)
