"""The Ed25519 keys that sign checkpoints. A public key is written as 64 hex digits."""

import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from pginterlock.files.text import FileError, read_text
from pginterlock.record.settings import RecordSettings

FILE_NAME = "record.key"


def public_text(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def private_text(key: Ed25519PrivateKey) -> str:
    form = serialization.PrivateFormat.PKCS8
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()).decode()


def parse_private(text: str, source: str) -> Ed25519PrivateKey:
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = serialization.load_pem_private_key(text.strip().encode(), None)
        if isinstance(key, Ed25519PrivateKey):
            return key
    raise ValueError(f"{source} is not an unencrypted Ed25519 private key in PEM. `interlock record keygen` makes one")


def parse_public(text: str, source: str) -> str:
    text = text.strip()
    if re.fullmatch(r"[0-9a-fA-F]{64}", text):
        return text.lower()
    with suppress(ValueError, UnsupportedAlgorithm):
        key = serialization.load_pem_public_key(text.encode())
        if isinstance(key, Ed25519PublicKey):
            return key.public_bytes_raw().hex()
    raise ValueError(f"{source} is not an Ed25519 public key: give 64 hex digits, or PEM")


def create(path: Path) -> None:
    """Raises FileExistsError rather than replace a key. Of processes that race, all end up reading the winner's."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(private_text(Ed25519PrivateKey.generate()))
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, path)


def load(settings: RecordSettings, folder: Path | None) -> Ed25519PrivateKey | None:
    """None where there is no configured key, and no state folder to keep one in."""
    if settings.key:
        return parse_private(settings.key, "record.key")
    path = Path(settings.key_file).expanduser() if settings.key_file else folder and folder / FILE_NAME
    if path is None:
        return None
    try:
        if not path.exists():
            with suppress(FileExistsError):
                create(path)
        return parse_private(read_text(path), str(path))
    except OSError as error:
        raise ValueError(f"cannot make the record's key at {path}: {error.strerror}") from None
    except FileError as error:
        raise ValueError(f"cannot read the record's key: {error}") from None
