"""The put that an object store refuses if the name is taken, which `pyarrow.fs` lacks.

Each store's own Python library sends it, because that looks for credentials where the C++
library under pyarrow does. Every other setting is taken from pyarrow's file system.
"""

from __future__ import annotations

import contextlib
import enum
import ssl
import threading
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import unquote

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

WRITER = "sparkflowwriter"  # the key in an object's metadata that says which call made it
_S3_CONFLICTS = 10  # how often to ask while another put of the same name is under way


class Put(enum.Enum):
    """How a conditional put ended."""

    MADE = enum.auto()
    TAKEN = enum.auto()  # perhaps by an earlier attempt of the same put, whose answer was lost
    TAKEN_AT_ONCE = enum.auto()  # the library made only one attempt


class NoConditionError(Exception):
    """The server has no conditional put. The message is a verb, such as "refuses"."""


class Client(ABC):
    """One connection for all the places that come from one URI. Threads may share it."""

    packages: ClassVar[str]  # what pip has to install

    def __init__(self, system: FileSystem, query: str) -> None:
        self._system, self._query = system, query
        self._connection: Any = None
        self._lock = threading.Lock()
        self.is_proven = False  # whether the store was seen to refuse a name that is taken

    def __reduce__(self) -> tuple[type[Client], tuple[FileSystem, str]]:
        return type(self), (self._system, self._query)

    @property
    def settings(self) -> dict[str, Any]:
        """What pyarrow made of the URI and the environment, which only its pickle shows."""
        return dict(self._system.__reduce__()[1][0])

    @property
    def _options(self) -> dict[str, str]:
        """The URI's options, for those that the pickle leaves out."""
        pairs = (option.partition("=") for option in self._query[1:].split("&"))
        return {name: unquote(value) for name, _, value in pairs}

    def connect(self) -> Any:
        """The library's client, which is made when it is first needed."""
        with self._lock:
            if self._connection is None:
                self._connection = self._connect()
            return self._connection

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def put(self, path: str, data: bytes, writer: str) -> Put:
        """Store an object, unless its name is taken."""

    @abstractmethod
    def overwrite(self, path: str, data: bytes) -> None:
        """Store an object whole or not at all, in place of any that has its name."""

    @abstractmethod
    def writer(self, path: str) -> str | None:
        """The `writer` that an object was put with: "" if it has none, and None if it is gone."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """Delete this one object, if it is there. pyarrow would also mark its folder."""


class S3(Client):
    """Amazon S3, or a server like it, through botocore."""

    packages = "botocore"

    @property
    def _endpoint(self) -> str:
        endpoint: str = self.settings["endpoint_override"]
        is_bare = endpoint and "://" not in endpoint
        return f"{self.settings['scheme']}://{endpoint}" if is_bare else endpoint

    @property
    def _is_checked(self) -> bool:
        return self._options.get("tls_verify_certificates", "").lower() not in ("0", "false")

    def store_options(self) -> dict[str, str]:
        """The same server and identity for Rust's `object_store`, which finds others by itself."""
        self.connect()
        settings, endpoint = self.settings, self._endpoint
        given = settings["access_key"], settings["secret_key"], None
        key, secret, token = self._found.get_frozen_credentials()[:3] if self._found else given
        options = {
            "aws_access_key_id": key,
            "aws_secret_access_key": secret,
            "aws_session_token": token,
            "aws_skip_signature": not key and "true",
            "aws_region": self._system.region,
            "aws_endpoint_url": endpoint,
            "aws_allow_http": endpoint.startswith("http:") and "true",
            "allow_invalid_certificates": not self._is_checked and "true",
        }
        return {name: value for name, value in options.items() if value}

    def _connect(self) -> Any:
        import botocore.config
        import botocore.session

        settings, session, endpoint = self.settings, botocore.session.Session(), self._endpoint
        self._found = None if settings["access_key"] else session.get_credentials()
        signed = settings["access_key"] or self._found
        authorities = settings.get("tls_ca_file_path") or ssl.get_default_verify_paths().cafile
        by_path = endpoint and not settings["force_virtual_addressing"]
        client = session.create_client(
            "s3",
            region_name=self._system.region or None,
            endpoint_url=endpoint or None,
            verify=self._is_checked and authorities,
            aws_access_key_id=settings["access_key"] or None,
            aws_secret_access_key=settings["secret_key"] or None,
            config=botocore.config.Config(
                signature_version="s3v4" if signed else botocore.UNSIGNED,
                s3={"addressing_style": "path" if by_path else "auto"},
                retries={"mode": "standard"},
                request_checksum_calculation="when_required",  # many servers know no checksums
                ignore_configured_endpoint_urls=True,
                proxies={},  # pyarrow ignores HTTPS_PROXY
            ),
        )
        client.meta.events.register("needs-retry.s3.PutObject", _wait_after_conflict)
        return client

    def put(self, path: str, data: bytes, writer: str) -> Put:
        client = self.connect()
        try:
            client.put_object(**_key(path), Body=data, IfNoneMatch="*", Metadata={WRITER: writer})
        except client.exceptions.ClientError as error:
            answer = error.response["ResponseMetadata"]
            if answer["HTTPStatusCode"] == 412:
                return Put.TAKEN if answer["RetryAttempts"] else Put.TAKEN_AT_ONCE
            if answer["HTTPStatusCode"] == 501 or "if-none-match" in str(error).lower():
                raise NoConditionError("refuses") from None
            raise
        return Put.MADE

    def overwrite(self, path: str, data: bytes) -> None:
        self.connect().put_object(**_key(path), Body=data)

    def writer(self, path: str) -> str | None:
        client = self.connect()
        try:
            found = client.head_object(**_key(path))["Metadata"]
        except client.exceptions.ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] != 404:
                raise
            return None
        return next((str(found[name]) for name in found if name.lower() == WRITER), "")

    def delete(self, path: str) -> None:
        self.connect().delete_object(**_key(path))


def _key(path: str) -> dict[str, str]:
    bucket, _, key = path.partition("/")
    return {"Bucket": bucket, "Key": key}


def _wait_after_conflict(response: Any, attempts: int, **_: Any) -> float | None:
    """The seconds until botocore tries again, or None to leave it to its own rules."""
    conflict = response is not None and response[0].status_code == 409
    return 0.05 * attempts if conflict and attempts < _S3_CONFLICTS else None


class Gcs(Client):
    """Google Cloud Storage."""

    packages = "google-cloud-storage"

    def _connect(self) -> Any:
        from google.auth.credentials import AnonymousCredentials
        from google.cloud.storage import Client

        settings = self.settings
        host = settings["endpoint_override"] or "storage.googleapis.com"
        return Client(
            project=None,
            credentials=AnonymousCredentials() if settings["anonymous"] else None,
            client_options={"api_endpoint": f"{settings['scheme'] or 'https'}://{host}"},
        )

    def _retry(self) -> Any:
        from google.cloud.storage.retry import DEFAULT_RETRY

        return DEFAULT_RETRY.with_timeout(self.settings["retry_time_limit"].total_seconds())

    def put(self, path: str, data: bytes, writer: str) -> Put:
        from google.api_core.exceptions import PreconditionFailed

        bucket, _, name = path.partition("/")
        blob = self.connect().bucket(bucket).blob(name)
        blob.metadata = {WRITER: writer}
        try:
            blob.upload_from_string(data, if_generation_match=0, retry=self._retry())
        except PreconditionFailed:
            return Put.TAKEN
        return Put.MADE

    def overwrite(self, path: str, data: bytes) -> None:
        bucket, _, name = path.partition("/")
        self.connect().bucket(bucket).blob(name).upload_from_string(data, retry=self._retry())

    def writer(self, path: str) -> str | None:
        bucket, _, name = path.partition("/")
        blob = self.connect().bucket(bucket).get_blob(name, retry=self._retry())
        return None if blob is None else str((blob.metadata or {}).get(WRITER, ""))

    def delete(self, path: str) -> None:
        from google.api_core.exceptions import NotFound

        bucket, _, name = path.partition("/")
        with contextlib.suppress(NotFound):
            self.connect().bucket(bucket).blob(name).delete(retry=self._retry())
