import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests
from sandboxrun.adapters.deepagents import SandboxrunBackend

KNOWN_FAILURES = {}


class TestBackend(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self, client):
        with client.create_workspace() as workspace:
            yield SandboxrunBackend(workspace)
