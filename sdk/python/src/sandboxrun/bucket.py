"""The policy's bucket, with the caller's own AWS credentials."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from .errors import SandboxError

try:
    import boto3
    import botocore.session
    from boto3.exceptions import Boto3Error
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
except ImportError as error:
    raise SandboxError("the bucket needs boto3; install this package as sandboxrun[bucket]") from error


class Bucket:
    def __init__(self, storage: Mapping[str, Any], namespace: str) -> None:
        session = botocore.session.get_session()
        try:
            # With no credentials of the caller's, botocore would ask the cloud's metadata service for the node's.
            session.get_component("credential_provider").remove("iam-role")
            self._s3 = boto3.Session(botocore_session=session).client(
                "s3",
                endpoint_url=storage.get("endpoint"),
                region_name=storage.get("region", "us-east-1"),
                config=Config(
                    s3={"addressing_style": "path"},
                    connect_timeout=5,
                    # With pauses that double, that is about 30 s.
                    retries={"mode": "standard", "total_max_attempts": 7},
                    request_checksum_calculation="when_required",
                ),
            )
        except BotoCoreError as error:
            raise SandboxError(f"the bucket cannot be opened ({error}); check your AWS configuration") from error
        self._name = storage["bucket"]
        self._inputs = f"{storage.get('prefix', 'sandboxrun')}/{namespace}/inputs"

    def upload(self, file: BinaryIO) -> str:
        file.seek(0)
        digest = hashlib.sha256()
        while chunk := file.read(1 << 20):
            digest.update(chunk)
        file.seek(0)
        try:
            self._s3.upload_fileobj(file, self._name, f"{self._inputs}/{digest.hexdigest()}")
        except (Boto3Error, BotoCoreError, ClientError) as error:
            raise self._failed(error) from error
        return digest.hexdigest()

    def download(self, key: str) -> Iterator[bytes]:
        try:
            yield from self._s3.get_object(Bucket=self._name, Key=key)["Body"].iter_chunks(1 << 20)
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            if code == "NoSuchKey":
                raise SandboxError(f"{key} has expired from the bucket ({code}); run the code again") from error
            if code == "AccessDenied":
                raise SandboxError(
                    f"{key} has probably expired, so run the code again; the bucket answered {code}, as S3 does for a "
                    "missing object if the caller lacks s3:ListBucket"
                ) from error
            raise self._failed(error) from error
        except BotoCoreError as error:
            raise self._failed(error) from error

    def _failed(self, error: Exception) -> SandboxError:
        return SandboxError(f"bucket {self._name!r} failed ({error}); check that it is up, and your rights on it")
