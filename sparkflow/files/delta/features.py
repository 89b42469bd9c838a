"""Which tables can be read and written. A feature that is not named here is refused."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sparkflow.files.delta import schemas
from sparkflow.files.delta.library import is_early
from sparkflow.files.manifest import Fields

DELETION_VECTORS, NO_ZONE = "deletionVectors", "timestampNtz"
_NEWEST_READER, _NEWEST_WRITER = 3, 7
# A table may list a feature that it does not use, so some of these are looked at more closely.
_READ = {
    *(DELETION_VECTORS, NO_ZONE, "columnMapping", "v2Checkpoint", "vacuumProtocolCheck"),
    *("variantType", "variantType-preview"),
}
_LATE = {"domainMetadata", "inCommitTimestamp", "checkpointProtection", "vacuumProtocolCheck"}
_WRITTEN = {
    *_READ,
    *("appendOnly", "invariants", "checkConstraints", "generatedColumns", "changeDataFeed"),
    *_LATE,
}
_IDENTITY_WRITER = 6  # the only old version of the protocol that deltalake does not write
_COLUMN_RULES = {  # how a key of a column's metadata starts
    "delta.invariants": "an invariant (the feature invariants)",
    "delta.generationExpression": "generated values (the feature generatedColumns)",
    "delta.identity.": "generated ids (the feature identityColumns)",
    schemas.CHAR: "a constraint on its length (char or varchar)",
}
_CONSTRAINT, _EXPIRY = "delta.constraints.", "delta.setTransactionRetentionDuration"


@dataclass(frozen=True)
class Terms:
    """What a version of a table asks of its readers and writers."""

    schema: Fields
    partition_by: tuple[str, ...]
    settings: Mapping[str, str]
    reader: int  # the version of the protocol
    writer: int
    reader_features: frozenset[str]
    writer_features: frozenset[str]

    @property
    def is_append_only(self) -> bool:
        """Whether its rows have to stay."""
        return self.settings.get("delta.appendOnly", "").lower() == "true"

    def unread(self) -> Iterator[str]:
        """Why its files may not hold its rows as plain Parquet would."""
        if self.reader > _NEWEST_READER:
            yield f"it needs version {self.reader} of the protocol for readers"
        yield from _others(self.reader_features - _READ)
        if self.settings.get("delta.columnMapping.mode", "none").lower() != "none":
            yield "it has column mapping (the feature columnMapping)"
        if (odd := schemas.odd_type(self.schema)) is not None:
            yield f"its {odd}"

    def unwritten(self) -> Iterator[str]:
        """Why new files may break it."""
        yield from self.unread()
        if self.writer > _NEWEST_WRITER:
            yield f"it needs version {self.writer} of the protocol for writers"
        implied = {"identityColumns"} if self.writer == _IDENTITY_WRITER else set()
        yield from _others((self.writer_features | implied) - _WRITTEN)
        if is_early():
            late = _others(self.writer_features & _LATE)
            yield from (f"{reason}, which needs deltalake 1.7 or later" for reason in late)
        if _EXPIRY in self.settings:
            yield f"its {_EXPIRY} may make it forget which state and batch ids it has"
        for key in self.settings:
            if key.lower().startswith(_CONSTRAINT):
                name = key[len(_CONSTRAINT) :]
                yield f"it has the constraint {name!r} (the feature checkConstraints)"
        for name, _, metadata in schemas.parts(self.schema):
            for start, rule in _COLUMN_RULES.items():
                if any(key.startswith(start) for key in metadata):
                    yield f"its column {name!r} has {rule}"


def _others(features: frozenset[str]) -> Iterator[str]:
    if features:
        yield f"it has the feature{'s' * (len(features) > 1)} {', '.join(sorted(features))}"
