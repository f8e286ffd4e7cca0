import pytest

from tests.tasks.fakes import write_random_encoder


@pytest.fixture(scope="session")
def two_layers(tmp_path_factory):
    """A model for the tests that tell layers apart."""
    return write_random_encoder(tmp_path_factory.mktemp("two_layers"), num_hidden_layers=2)
