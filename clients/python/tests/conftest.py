import os

import pytest
from support import Model, Server, supplied

from outboard import Outboard


@pytest.fixture
def model():
    with Model() as model:
        yield model
        assert model.report()["refusals"] == []


@pytest.fixture(autouse=True)
def environment(model, tmp_path_factory, monkeypatch):
    """No key, proxy or setting of the machine reaches a test."""
    for name in list(os.environ):
        if name != "PATH" and not name.startswith(("OUTBOARD_TEST_", "PYTEST_")):
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    variables = {
        **model.env,
        "HOME": home,
        "OUTBOARD_DATA_DIR": home / "data",
        "OUTBOARD_BINARY": supplied("OUTBOARD_TEST_BINARY"),
        "OUTBOARD_MODEL": "anthropic/claude-sonnet-5-6",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(home)


@pytest.fixture
def outboard():
    with Outboard() as outboard:
        yield outboard


@pytest.fixture
def box(outboard):
    with outboard.sandbox() as box:
        yield box


@pytest.fixture
def server():
    with Server() as server:
        yield server
