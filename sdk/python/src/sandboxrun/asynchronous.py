"""The asyncio interface: waiting for a run needs no thread. Only submitting and cancelling use one."""

import asyncio
import os
from collections.abc import Sequence
from typing import Unpack

from .labels import Labels
from .result import Result
from .sandbox import Sandbox
from .spec import Options
from .workspace import Workspace


class AsyncSandbox:
    """Runs code as `Sandbox` does. Cancelling the task cancels the run."""

    def __init__(
        self,
        namespace: str | None = None,
        *,
        policy: str = "default",
        context: str | None = None,
        kubeconfig: str | os.PathLike[str] | None = None,
        url: str | None = None,
        token: str | None = None,
        labels: Labels | None = None,
    ) -> None:
        self._blocking = Sandbox(
            namespace, policy=policy, context=context, kubeconfig=kubeconfig, url=url, token=token, labels=labels
        )

    async def run(self, code: str | bytes | None = None, **options: Unpack[Options]) -> Result:
        if name := options.get("workspace"):
            return await self.workspace(name).arun(code, **options)
        return await self._blocking._runner.run_async(code, options)

    async def create_workspace(
        self,
        name: str | None = None,
        *,
        folders: Sequence[str] = (),
        idle_seconds: int | None = None,
        **defaults: Unpack[Options],
    ) -> Workspace:
        return await asyncio.to_thread(
            self._blocking.create_workspace, name, folders=folders, idle_seconds=idle_seconds, **defaults
        )

    def workspace(self, name: str, **defaults: Unpack[Options]) -> Workspace:
        return self._blocking.workspace(name, **defaults)
