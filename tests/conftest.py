"""Fixtures for every folder of tests. A daemon that leaks, crashes or ends badly fails its test."""

import contextlib

import pytest
from support.daemon import Daemon


@pytest.fixture
def start_daemon(tmp_path):
    """Takes Daemon's arguments. The daemons of one test share a database unless given another."""
    with contextlib.ExitStack() as stack:
        yield lambda *options, **settings: stack.enter_context(Daemon(tmp_path, *options, **settings))


@pytest.fixture
def daemon(start_daemon):
    """A daemon of this test's own, with an empty database."""
    return start_daemon()


@pytest.fixture(scope="module")
def shared_daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon")) as daemon:
        yield daemon


@pytest.fixture
def client(shared_daemon):
    """A new connection to the module's daemon."""
    with shared_daemon.connect() as client:
        yield client
