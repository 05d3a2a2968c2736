"""Builds the TLS settings for a kubeconfig's cluster."""

import functools
import ssl
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import SandboxError


@dataclass(frozen=True)
class ClientCertificate:
    """A certificate chain and its key, both in PEM."""

    chain: bytes
    key: bytes = field(repr=False)


@functools.lru_cache(16)
def context_for(authority: bytes | None, certificate: ClientCertificate | None, verify: bool) -> ssl.SSLContext:
    """The same arguments give the same object, so a caller can tell that its connections are still good."""
    try:
        # PEM is ASCII, and any other bytes are in the comments between its certificates.
        context = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") if authority else None)
        if certificate:
            _load_certificate(context, certificate)
    except OSError as error:
        raise SandboxError(f"the kubeconfig's certificates cannot be loaded; mend them: {error}") from error

    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _load_certificate(context: ssl.SSLContext, certificate: ClientCertificate) -> None:
    """Python loads a key only from a file. No other user can enter this file's folder, which is removed at once."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "client.pem")
        path.write_bytes(certificate.chain + b"\n" + certificate.key)
        context.load_cert_chain(path)
