import uuid

import pytest


@pytest.fixture
def flow():
    return str(uuid.uuid4())


@pytest.fixture(autouse=True)
def quick_stop(monkeypatch):
    """A worker that stops first waits for its claim to end."""
    monkeypatch.setattr("partywall._worker._CLAIM_SECONDS", 1)
