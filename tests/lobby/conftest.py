import pytest
from lobby_rig import Bot


@pytest.fixture
def bot(environ):
    made = Bot(environ)
    yield made
    made.close()
