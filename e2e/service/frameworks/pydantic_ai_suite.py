import pytest
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite
from sandboxrun.adapters.pydantic_ai import SandboxrunWorkspace

KNOWN_FAILURES = {}


@pytest.fixture
def anyio_backend():
    return "asyncio"


class TestBackend(WorkspaceBackendSuite):
    @pytest.fixture
    def fresh_backend(self, client):
        def make():
            made.append(backend := SandboxrunWorkspace(client))
            return backend

        made = []
        yield make
        for backend in filter(lambda backend: backend.ref, made):
            client.workspace(backend.ref.id).delete()

    @pytest.fixture
    def backend(self, fresh_backend):
        return fresh_backend()

    @pytest.fixture
    def attach_backend(self, client):
        return lambda ref: SandboxrunWorkspace(client, ref=ref)

    @pytest.fixture
    def destroy_environment(self):
        return SandboxrunWorkspace.destroy
