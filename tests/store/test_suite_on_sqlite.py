import pytest

from nodeyard.config.settings import Settings
from tests.store.suite import StoreSuite


class TestSQLite(StoreSuite):
    @pytest.fixture
    def settings(self, tmp_path):
        return Settings(state_dir=tmp_path)
