import pytest

from tests.store.commands import CommandSuite


class TestSQLite(CommandSuite):
    @pytest.fixture
    def store(self):
        return "sqlite"
