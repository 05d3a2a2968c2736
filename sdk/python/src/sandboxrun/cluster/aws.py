"""Finds the caller's AWS credentials and settings, and signs requests to S3 with them.

botocore is an optional extra and is slow to import, so it is imported only when a bucket is opened.
"""

import os
import ssl

from ..backend import Json
from ..errors import SandboxError


class Signer:
    def __init__(self, storage: Json) -> None:
        try:
            import botocore.session
            from botocore.exceptions import BotoCoreError, ClientError
        except ImportError as error:
            raise SandboxError("the bucket needs botocore; install this package as sandboxrun[bucket]") from error

        self._region = storage.get("region", "us-east-1")
        session = botocore.session.get_session()
        try:
            # With no credentials of the caller's, botocore would ask the cloud's metadata service for the node's.
            session.get_component("credential_provider").remove("iam-role")
            credentials = session.get_credentials()

            # This client sends nothing. It knows each region's endpoint, and the settings that override it.
            client = session.create_client("s3", self._region, endpoint_url=storage.get("endpoint"))
            self.endpoint: str = client.meta.endpoint_url.rstrip("/")

            authorities = session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
            self.verify = ssl.create_default_context(cafile=authorities) if authorities else True
        except (BotoCoreError, ClientError, OSError, ValueError) as error:
            raise SandboxError(f"the bucket cannot be opened ({error}); check your AWS configuration") from error

        if credentials is None:
            raise SandboxError("the bucket needs AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
        self._credentials = credentials

    def headers_for(self, method: str, url: str, body: bytes) -> dict[str, str]:
        """Temporary credentials are renewed here if they are about to expire."""
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            credentials = self._credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError) as error:
            raise SandboxError(f"the bucket's credentials cannot be had ({error}); log in to AWS again") from error

        request = AWSRequest(method, url, data=body)
        S3SigV4Auth(credentials, "s3", self._region).add_auth(request)
        return dict(request.headers.items())
