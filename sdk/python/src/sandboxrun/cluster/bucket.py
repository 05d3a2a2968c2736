"""Moves a run's large files to and from the policy's bucket, by S3's protocol."""

import contextlib
import hashlib
import math
from collections.abc import Iterator, Mapping
from typing import BinaryIO
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

import httpx2

from ..backend import Json
from ..errors import SandboxError
from ..retry import RequestFailed, retried
from .aws import Signer

TIMEOUT = httpx2.Timeout(60, connect=5)
RETRY_SECONDS = 30
# A larger file is sent in parts, so that one part at a time is in memory and a failure repeats only that part.
PART_SIZE = 8 << 20
# S3 takes no more parts than this.
MAX_PARTS = 10_000


class Bucket:
    def __init__(self, storage: Json, namespace: str) -> None:
        self._name = storage["bucket"]
        self._inputs = f"{storage.get('prefix', 'sandboxrun')}/{namespace}/inputs"
        self._signer = Signer(storage)
        self._client = httpx2.Client(timeout=TIMEOUT, verify=self._signer.verify)

    def close(self) -> None:
        self._client.close()

    def upload(self, file: BinaryIO) -> str:
        """Stores the file under its SHA-256, and gives that."""
        file.seek(0)
        digest = hashlib.sha256()
        while chunk := file.read(1 << 20):
            digest.update(chunk)
        size = file.tell()
        key = f"{self._inputs}/{digest.hexdigest()}"

        file.seek(0)
        if size <= PART_SIZE:
            self._call("PUT", key, {}, file.read())
        else:
            self._upload_in_parts(key, file, max(PART_SIZE, math.ceil(size / MAX_PARTS)))
        return digest.hexdigest()

    def download(self, key: str) -> Iterator[bytes]:
        with contextlib.closing(self._call("GET", key, {})) as response:
            try:
                yield from response.iter_raw(1 << 20)
            except httpx2.TransportError as error:
                raise self._failure(f"the download broke off: {error}") from error

    def _upload_in_parts(self, key: str, file: BinaryIO, part_size: int) -> None:
        started = self._call("POST", key, {"uploads": ""})
        upload_id = _xml_field(started, "UploadId")
        if not upload_id:
            raise self._failure("it began no multipart upload")
        upload = {"uploadId": upload_id}

        try:
            parts = ElementTree.Element("CompleteMultipartUpload", xmlns="http://s3.amazonaws.com/doc/2006-03-01/")
            while content := file.read(part_size):
                number = str(len(parts) + 1)
                stored = self._call("PUT", key, upload | {"partNumber": number}, content)

                part = ElementTree.SubElement(parts, "Part")
                ElementTree.SubElement(part, "PartNumber").text = number
                ElementTree.SubElement(part, "ETag").text = stored.headers.get("etag")
            self._call("POST", key, upload, ElementTree.tostring(parts))
        except BaseException:
            # The bucket would keep the parts, and charge for them.
            with contextlib.suppress(SandboxError):
                self._send("DELETE", key, upload, b"")
            raise

    def _call(self, method: str, key: str, params: Mapping[str, str], body: bytes = b"") -> httpx2.Response:
        return retried(lambda: self._send(method, key, params, body), RETRY_SECONDS)

    def _send(self, method: str, key: str, params: Mapping[str, str], body: bytes) -> httpx2.Response:
        """Makes one attempt. The body of a successful GET is left for the caller to read and close."""
        url = f"{self._signer.endpoint}/{quote(self._name)}/{quote(key)}"
        if params:
            url += "?" + urlencode(params, quote_via=quote)
        headers = self._signer.headers_for(method, url, body) | {"accept-encoding": "identity"}
        request = self._client.build_request(method, url, headers=headers, content=body)

        try:
            response = self._client.send(request, stream=True)
            if method == "GET" and response.is_success:
                return response
            response.read()
        except httpx2.TransportError as error:
            raise self._failure(str(error), is_transient=True) from error

        # S3 can report that it failed to join an upload's parts in the body of a 200.
        code = _xml_field(response, "Code")
        if response.is_success and code is None:
            return response

        if method == "GET" and code == "NoSuchKey":
            raise SandboxError(f"{key} has expired from the bucket ({code}); run the code again")
        if method == "GET" and code == "AccessDenied":
            raise SandboxError(
                f"{key} has probably expired, so run the code again; the bucket answered {code}, as S3 does for a "
                "missing object if the caller lacks s3:ListBucket"
            )

        status = response.status_code
        is_transient = status == 429 or status >= 500 or code in ("InternalError", "RequestTimeout", "SlowDown")
        cause = f"{code}: {_xml_field(response, 'Message')}" if code else f"it answered {status}"
        raise self._failure(cause, is_transient)

    def _failure(self, cause: str, is_transient: bool = False) -> RequestFailed:
        message = f"bucket {self._name!r} failed ({cause}); check that it is up, and your rights on it"
        return RequestFailed(message, is_transient=is_transient)


def _xml_field(response: httpx2.Response, name: str) -> str | None:
    try:
        # S3 sends spaces to keep the connection open while it joins an upload's parts.
        return ElementTree.fromstring(response.content.strip()).findtext(f"{{*}}{name}")
    except ElementTree.ParseError:
        return None
