import pytest
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite
from sandboxrun.adapters.pydantic_ai import SandboxrunWorkspace

KNOWN_FAILURES = {
    "test_a_backend_attached_by_ref_reaches_a_detached_process": "no process outlives its run",
    "test_cancellation_stops_foreground_work": "a file is seen only once its run has ended",
    "test_destroying_environment_during_command_raises_unavailable": "a file is seen only once its run has ended",
}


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
