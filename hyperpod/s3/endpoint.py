"""awscrt's S3 clients, and the host and path that it leaves its caller to build."""

import re
import resource
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlsplit

from awscrt import auth, io, s3
from botocore.credentials import RefreshableCredentials
from botocore.exceptions import NoCredentialsError

from hyperpod.aws.session import Aws

PART_SIZE = 8 * 2**20
CONNECTIONS = 256
DESCRIPTORS = 4096
_FIRST_REGION = "us-east-1"  # a guess: S3 names the right one in its refusal


class Endpoint:
    """S3 in one region."""

    def __init__(self, aws: Aws, region: str | None) -> None:
        if not (credentials := aws.session.get_credentials()):
            raise NoCredentialsError
        credentials.get_frozen_credentials()  # here, and not on one of awscrt's threads, an expired login fails clearly
        self.region, self._credentials = region or aws.region or _FIRST_REGION, credentials
        meta: Any = aws.client("s3", self.region).meta
        self.url, self._ca_bundle = urlsplit(meta.endpoint_url), aws.session._session.get_config_variable("ca_bundle")
        addressing = (meta.config.s3 or {}).get("addressing_style", "auto")
        on_aws = re.search(r"\.amazonaws\.com(\.cn)?$", self.url.netloc) and ".vpce." not in self.url.netloc
        self._by_host = addressing == "virtual" or (addressing == "auto" and bool(on_aws))

    def address(self, bucket: str, key: str) -> tuple[str, str]:
        """The host and the path. AWS's certificate does not cover a bucket whose name has a dot."""
        if self._by_host and re.fullmatch(r"[a-z0-9-]+", bucket):
            return f"{bucket}.{self.url.netloc}", f"/{quote(key)}"
        return self.url.netloc, f"{self.url.path.rstrip('/')}/{bucket}/{quote(key)}"

    @cached_property
    def single(self) -> Any:
        """For one request at a time. We retry those ourselves, because we must see each 503 to slow down."""
        return self._client(s3.S3RetryConfig(retry_mode=s3.S3RetryMode.NONE), CONNECTIONS)

    @cached_property
    def in_parts(self) -> Any:
        """For large objects, whose parts only awscrt sees and so only it can retry."""
        mode = s3.S3RetryMode.EXPONENTIAL_BACKOFF
        return self._client(s3.S3RetryConfig(12, backoff_scale_factor_ms=100, max_backoff_secs=20, retry_mode=mode), 64)

    def _client(self, retries: Any, connections: int) -> Any:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < DESCRIPTORS:  # macOS starts at 256
            resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS if hard < 0 else min(DESCRIPTORS, hard), hard))
        secure = self.url.scheme == "https"
        return s3.S3Client(
            region=self.region,
            signing_config=s3.create_default_s3_signing_config(region=self.region, credential_provider=self._keys()),
            tls_mode=s3.S3RequestTlsMode.ENABLED if secure else s3.S3RequestTlsMode.DISABLED,
            tls_connection_options=self._trust if secure else None,
            part_size=PART_SIZE,
            memory_limit=256 * 2**20,
            max_active_connections_override=connections,
            throughput_target_gbps=100,  # or it caps the connections at 25
            retry_config=retries,
            connect_timeout_ms=10_000,
        )

    def _keys(self) -> Any:
        def current() -> Any:
            return auth.AwsCredentials(*self._credentials.get_frozen_credentials()[:3])

        if isinstance(self._credentials, RefreshableCredentials):
            return auth.AwsCredentialsProvider.new_delegate(current)
        return auth.AwsCredentialsProvider.new_static(*self._credentials.get_frozen_credentials()[:3])

    @cached_property
    def _trust(self) -> Any:
        options = io.TlsContextOptions()
        if self._ca_bundle:
            options.override_default_trust_store_from_path(ca_filepath=self._ca_bundle)
        return io.ClientTlsContext(options).new_connection_options()
