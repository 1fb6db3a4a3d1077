import pytest

from tests.support.stacks import Stacks, lab


@pytest.fixture
def site(simulate):
    return lambda *args, pools=None, **more: Stacks(simulate({"lab": lab(*args, **more)}, pools))
