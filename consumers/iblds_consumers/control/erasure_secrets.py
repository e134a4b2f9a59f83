"""Keeps the secret of a job's erasures in the metadata store, apart from the erasures."""

import secrets

from iblds.core.erasure import id_of_secret
from iblds.errors import SnapshotError
from iblds.kafka.cluster import Cluster
from iblds.storage.formats import Format
from iblds_consumers.runtime.state.metadata import MetadataKey, MetadataStore, read_metadata

_SECRET_FORMAT = Format("secret of erasures", b"lsec", bytes)
_CURRENT = MetadataKey("secret", _SECRET_FORMAT)


def current_secret(cluster: Cluster) -> bytes:
    """Returns the secret for a new erasure, and creates it for a job's first one.

    Erasures share it, so that the relay hashes an event once however many there are. Two commands
    may both create one, so each secret is also kept under its own id.
    """
    metadata = MetadataStore.writable(cluster)
    metadata.catch_up()
    if not (secret := metadata.read(_CURRENT)):
        secret = secrets.token_bytes(32)
        metadata.write(_key_of(id_of_secret(secret)), secret)
        metadata.write(_CURRENT, secret)
        metadata.flush()
    return secret


def read_secret(cluster: Cluster, secret_id: str) -> bytes:
    """Returns the secret that a stored erasure names, or raises `SnapshotError` if it is lost."""
    if not secret_id:
        return b""
    if secret := read_metadata(cluster).read(_key_of(secret_id)):
        return secret
    raise SnapshotError(
        f"an erasure cannot be applied, as {cluster.settings.ledger} has lost its secret: start "
        "afresh under another --prefix, and give `iblds forget` again"
    )


def _key_of(secret_id: str) -> MetadataKey[bytes]:
    return MetadataKey(f"secret/{secret_id}", _SECRET_FORMAT)
