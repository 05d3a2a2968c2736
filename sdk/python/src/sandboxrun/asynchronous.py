"""The asyncio interface: a run that is waited for holds no thread. Only submitting and cancelling borrow one."""

import asyncio
import contextlib
import os
from typing import Unpack

from .errors import SandboxError
from .result import Result
from .sandbox import Sandbox
from .spec import Options


class AsyncSandbox:
    """Like `Sandbox`. Cancelling the task cancels the run."""

    def __init__(
        self,
        namespace: str | None = None,
        *,
        policy: str = "default",
        context: str | None = None,
        kubeconfig: str | os.PathLike[str] | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        self._blocking = Sandbox(namespace, policy=policy, context=context, kubeconfig=kubeconfig, url=url, token=token)

    async def run(self, code: str | bytes | None = None, **options: Unpack[Options]) -> Result:
        blocking = self._blocking
        spec = await asyncio.to_thread(blocking._spec, code, options)
        submitted = asyncio.ensure_future(asyncio.to_thread(blocking._backend.submit, spec))
        try:
            run = await asyncio.shield(submitted)
            return blocking._result(await blocking._follower(run, options).wait_async())
        except BaseException:
            # A request that is on its way cannot be called back, so its run is cancelled once it exists.
            with contextlib.suppress(SandboxError):
                await asyncio.to_thread(blocking._abandon, await submitted)
            raise
