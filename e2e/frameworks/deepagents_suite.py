import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests
from sandboxrun.adapters.deepagents import SandboxrunBackend

GLOBS = [
    "",
    "_basic_pattern",
    "_with_directories",
    "_hidden_files_explicitly",
    "_with_character_class",
    "_with_question_mark",
]
KNOWN_FAILURES = dict.fromkeys([f"test_glob{kind}" for kind in GLOBS], "deepagents' own glob gives absolute paths") | {
    "test_write_existing_file_fails": "deepagents' own write replaces a file"
}


class TestBackend(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self, client):
        with client.create_workspace() as workspace:
            yield SandboxrunBackend(workspace)
