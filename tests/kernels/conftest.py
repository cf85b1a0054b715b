import jax
import pytest


@pytest.fixture(autouse=True)
def exact_products():
    """XLA is the reference here, and on a GPU its products would keep only ten bits."""
    with jax.default_matmul_precision("highest"):
        yield
