"""A signed statement of what a chain held."""

from typing import NamedTuple, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from pginterlock.record.keys import public_text

HEAD = "head"  # entry `seq` exists and has this hash
PRUNED = "pruned"  # the entries up to `seq` were removed on purpose, and the last had this hash


def _statement(chain: str, kind: str, seq: int, at: int, digest: str) -> bytes:
    return f"pginterlock checkpoint 1\n{chain}\n{kind}\n{seq}\n{at}\n{digest}".encode()


class Checkpoint(NamedTuple):
    chain: str
    kind: str
    seq: int
    at: int
    hash: str
    key: str
    signature: str

    @classmethod
    def sign(cls, key: Ed25519PrivateKey, chain: str, kind: str, seq: int, at: int, digest: str) -> Self:
        signature = key.sign(_statement(chain, kind, seq, at, digest))
        return cls(chain, kind, seq, at, digest, public_text(key), signature.hex())

    def fault(self, trusted: frozenset[str] | None) -> str | None:
        """Why it proves nothing. With `trusted` None, any key will do."""
        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.key))
            key.verify(bytes.fromhex(self.signature), _statement(*self[:5]))
        except (InvalidSignature, ValueError, TypeError):
            return "has a wrong signature"
        return None if trusted is None or self.key in trusted else f"is signed by a key that is not trusted: {self.key}"
