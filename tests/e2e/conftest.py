"""Fixtures for the end-to-end tests, which run the real binary."""

import os

import pytest
from pyroscope import BINARY, Pyroscope
from receiver import Receiver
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


@pytest.fixture
def receiver():
    """A strict stand-in for Pyroscope."""
    with Receiver() as server:
        yield server
    assert not server.clashes, "different uploads shared a type, labels and millisecond"


@pytest.fixture(scope="session")
def start_pyroscope(tmp_path_factory):
    """Makes real servers, for `with`. Its users are skipped where there is no binary."""
    if not BINARY:
        pytest.skip("no Pyroscope server: set PYROSCOPE_BIN, or put pyroscope on PATH")
    return lambda **options: Pyroscope(tmp_path_factory.mktemp("pyroscope"), **options)


@pytest.fixture
def pyroscope(start_pyroscope):
    """A real server with default limits and no data."""
    with start_pyroscope() as server:
        yield server
