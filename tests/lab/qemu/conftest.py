import pytest

from tests.support.qemu import cut_power


@pytest.fixture(autouse=True)
def _no_vm_outlives_its_test(tmp_path):
    yield
    cut_power(tmp_path)
