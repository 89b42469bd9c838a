"""The client for Azure, which also has to wait for its copies."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable
from typing import Any

from sparkflow.files.stores.clients import WRITER, Client, Put
from sparkflow.files.stores.redaction import scrubbed

_COPY_PAUSE = 0.2  # seconds between two looks at a copy that is under way


class Azure(Client):
    """Azure Blob Storage, with or without a hierarchical namespace."""

    packages = "azure-storage-blob azure-identity"

    def _connect(self) -> Any:
        from azure.storage.blob import BlobServiceClient

        settings = self.settings
        account, host = settings["account_name"], settings["blob_storage_authority"]
        place = f"{account}{host}" if host.startswith(".") else f"{host}/{account}"
        return BlobServiceClient(
            f"{settings['blob_storage_scheme']}://{place}",
            self._credential(),
            initial_backoff=1,  # the default waits 15 seconds before the first retry
            increment_base=2,
            random_jitter_range=1,
        )

    def _credential(self) -> Any:
        """The credential that pyarrow chooses for these options."""
        from azure import identity
        from azure.core.credentials import AzureSasCredential

        options, signature = self._options, self.settings.get("sas_token")
        if signature:
            logging.getLogger("urllib3.connectionpool").addFilter(_hide_signature)
            return AzureSasCredential(signature)
        if "client_secret" in options:
            names = ("tenant_id", "client_id", "client_secret")
            return identity.ClientSecretCredential(*(options[name] for name in names))
        if "client_id" in options:
            return identity.ManagedIdentityCredential(client_id=options["client_id"])
        kinds: dict[str, Callable[[], object]] = {
            "anonymous": lambda: None,
            "cli": identity.AzureCliCredential,
            "default": identity.DefaultAzureCredential,
            "environment": identity.EnvironmentCredential,
            "workload_identity": identity.WorkloadIdentityCredential,
        }
        return kinds[options.get("credential_kind", "default")]()

    def _blob(self, path: str) -> Any:
        container, _, name = path.partition("/")
        return self.connect().get_blob_client(container, name)

    def put(self, path: str, data: bytes, writer: str) -> Put:
        from azure.core.exceptions import ResourceExistsError

        try:
            self._blob(path).upload_blob(data, overwrite=False, metadata={WRITER: writer})
        except ResourceExistsError as error:
            if getattr(error, "error_code", None) != "BlobAlreadyExists":
                raise
            return Put.TAKEN
        return Put.MADE

    def overwrite(self, path: str, data: bytes) -> None:
        self._blob(path).upload_blob(data, overwrite=True)

    def writer(self, path: str) -> str | None:
        from azure.core.exceptions import ResourceNotFoundError

        try:
            return str(self._blob(path).get_blob_properties().metadata.get(WRITER, ""))
        except ResourceNotFoundError:
            return None

    def delete(self, path: str) -> None:
        from azure.core.exceptions import ResourceNotFoundError

        with contextlib.suppress(ResourceNotFoundError):
            self._blob(path).delete_blob()

    def copy(self, source: str, target: str) -> None:
        """Return once a copy is whole. It never replaces one that is whole or under way.

        Azure empties the target as a copy starts, and the copy fails if its source is deleted.
        """
        from azure.core import MatchConditions
        from azure.core.exceptions import HttpResponseError

        blob, address = self._blob(target), self._blob(source).url
        if signature := self.settings.get("sas_token"):
            address = f"{address}?{signature.lstrip('?')}"

        def start(**condition: object) -> None:
            try:
                blob.start_copy_from_url(address, **condition)
            except HttpResponseError as error:
                if error.status_code not in (409, 412):  # else another process has started one
                    raise

        start(match_condition=MatchConditions.IfMissing)
        if (found := blob.get_blob_properties()).copy.status in ("failed", "aborted"):
            start(etag=found.etag, match_condition=MatchConditions.IfNotModified)
            found = blob.get_blob_properties()
        while found.copy.status == "pending":
            time.sleep(_COPY_PAUSE)
            found = blob.get_blob_properties()
        if found.copy.status not in ("success", None):
            raise OSError(f"the copy has {found.copy.status}: {found.copy.status_description}")

    def delete_from(self, folder: str, names: tuple[str, ...]) -> None:
        """Delete those blobs of a folder that have these names."""
        name, _, prefix = f"{folder}/".partition("/")
        container = self.connect().get_container_client(name)
        for blob in container.list_blob_names(name_starts_with=prefix):
            if blob.removeprefix(prefix) in names:
                self.delete(f"{name}/{blob}")


def _hide_signature(record: logging.LogRecord) -> bool:
    """urllib3 logs the address of each request, and a shared access signature is part of it."""
    if "sig=" in (message := record.getMessage()):
        record.msg, record.args = scrubbed(message), ()
    return True
