"""Fixtures for the end-to-end tests, which run the real binary."""

import os

import pytest
from support import STOKER


def pytest_sessionstart(session):
    if not STOKER.exists():
        pytest.exit(f"{STOKER} is missing: run scripts/test, or set STOKER_BIN", returncode=2)


@pytest.fixture(autouse=True)
def private_environment(tmp_path, monkeypatch):
    """Keep the user's settings out of the tests, and the tests' files out of the checkout."""
    for name in list(os.environ):
        ours = name.startswith(("STOKER_", "PYROSCOPE_", "OTEL_", "JAVA_TOOL_OPTIONS"))
        if ours or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("STOKER_CONFIG", os.devnull)
    monkeypatch.setenv("STOKER_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
