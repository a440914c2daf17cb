import pytest
from chat_server import Served, new_token


@pytest.fixture
def served(tmp_path):
    with Served(tmp_path / "chat.db") as running:
        yield running


@pytest.fixture
def token():
    return new_token()
