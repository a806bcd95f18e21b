"""awscrt's S3 clients, and the host and path that it leaves its caller to build."""

import re
import resource
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlsplit

from awscrt import auth, io, s3

from hyperpod.s3.settings import Settings

PART_SIZE = 8 * 2**20
CONNECTIONS = 256
DESCRIPTORS = 4096


class Endpoint:
    """S3 in one region."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self.region, self.url = settings, settings.region, urlsplit(settings.endpoint)
        on_aws = re.search(r"\.amazonaws\.com(\.cn)?$", self.url.netloc) and ".vpce." not in self.url.netloc
        self._by_host = settings.addressing == "virtual" or (settings.addressing == "auto" and bool(on_aws))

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
        if callable(keys := self._settings.keys):
            return auth.AwsCredentialsProvider.new_delegate(lambda: auth.AwsCredentials(*keys()))
        return auth.AwsCredentialsProvider.new_static(*keys)

    @cached_property
    def _trust(self) -> Any:
        options = io.TlsContextOptions()
        if self._settings.ca_bundle:
            options.override_default_trust_store_from_path(ca_filepath=self._settings.ca_bundle)
        return io.ClientTlsContext(options).new_connection_options()
