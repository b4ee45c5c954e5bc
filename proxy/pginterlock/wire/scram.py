"""Both sides of SCRAM-SHA-256 as Postgres speaks it (RFC 5802, RFC 7677).

The scramp library does not fit: it derives the keys anew each time, refuses the empty user name that libpq sends and
the low iteration counts that `scram_iterations` allows, and prepares some passwords otherwise than Postgres does.
"""

import hashlib
import hmac
import re
import secrets
import stringprep
import unicodedata
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from typing import Self

from pginterlock.wire.framing import ProtocolError

PLAIN = b"SCRAM-SHA-256"
PLUS = b"SCRAM-SHA-256-PLUS"
ITERATIONS = 4096
MOST_ITERATIONS = 10_000_000
_BOUND = b"p=tls-server-end-point,,"

_BASE64 = rb"((?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{4}|[A-Za-z0-9+/]{3}=|[A-Za-z0-9+/]{2}==))"
_DIGEST = rb"([A-Za-z0-9+/]{43}=)"
_NONCE = rb"([\x21-\x2b\x2d-\x7e]+)"
_COUNT = rb"([1-9][0-9]{0,8})"
_EXTENSIONS = rb"(?:,[A-Za-z]=[^,]*)*?"
_CLIENT_FIRST = re.compile(rb"((?:n|y|p=[^,]+),,)(n=[^,]*,r=%b%b)" % (_NONCE, _EXTENSIONS))
_SERVER_FIRST = re.compile(rb"r=%b,s=%b,i=%b%b" % (_NONCE, _BASE64, _COUNT, _EXTENSIONS))
_CLIENT_FINAL = re.compile(rb"(c=%b,r=%b%b),p=%b" % (_BASE64, _NONCE, _EXTENSIONS, _DIGEST))
_SERVER_FINAL = re.compile(rb"v=%b%b" % (_DIGEST, _EXTENSIONS))
_VERIFIER = re.compile(rb"SCRAM-SHA-256\$%b:%b\$%b:%b" % (_COUNT, _BASE64, _DIGEST, _DIGEST))
_PROHIBITED = (
    stringprep.in_table_a1,
    stringprep.in_table_c21_c22,
    stringprep.in_table_c3,
    stringprep.in_table_c4,
    stringprep.in_table_c6,
    stringprep.in_table_c7,
    stringprep.in_table_c8,
    stringprep.in_table_c9,
)


@dataclass(frozen=True, slots=True)
class Keys:
    client: bytes = field(repr=False)
    server: bytes = field(repr=False)

    @classmethod
    def derive(cls, password: bytes, salt: bytes, iterations: int) -> Self:
        """Slow by design: milliseconds."""
        salted = hashlib.pbkdf2_hmac("sha256", _prepare(password), salt, iterations)
        return cls(_sign(salted, b"Client Key"), _sign(salted, b"Server Key"))


@dataclass(frozen=True, slots=True)
class Verifier:
    """What a server keeps of a password."""

    iterations: int
    salt: bytes
    stored_key: bytes = field(repr=False)
    server_key: bytes = field(repr=False)

    @classmethod
    def of(cls, password: bytes, salt: bytes, iterations: int = ITERATIONS) -> Self:
        keys = Keys.derive(password, salt, iterations)
        return cls(iterations, salt, hashlib.sha256(keys.client).digest(), keys.server)

    @classmethod
    def parse(cls, text: bytes) -> Self | None:
        """Reads the form that pg_authid holds."""
        found = _VERIFIER.fullmatch(text)
        return cls(int(found[1]), *map(b64decode, found.groups()[1:])) if found else None


class Client:
    """`binding` is the TLS channel's end point, if there is one; `bind` says whether the server offers to use it."""

    def __init__(self, binding: bytes | None, *, bind: bool) -> None:
        self.mechanism = PLUS if binding and bind else PLAIN
        header = b"n,," if not binding else _BOUND if bind else b"y,,"
        self._channel = header + (binding if binding and bind else b"")
        self._nonce = _nonce()
        self._bare = b"n=,r=" + self._nonce
        self._signature = b""
        self.first = header + self._bare

    def challenge(self, server_first: bytes) -> tuple[bytes, int]:
        """The salt and the iteration count."""
        nonce, salt, iterations = _read(_SERVER_FIRST, server_first)
        if not nonce.startswith(self._nonce) or int(iterations) > MOST_ITERATIONS:
            raise ProtocolError("the server's SCRAM challenge has a wrong nonce or too many iterations")
        return b64decode(salt), int(iterations)

    def final(self, server_first: bytes, keys: Keys) -> bytes:
        head = b"c=%b,r=%b" % (b64encode(self._channel), _read(_SERVER_FIRST, server_first)[0])
        transcript = b",".join((self._bare, server_first, head))
        self._signature = _sign(keys.server, transcript)
        return head + b",p=" + b64encode(_xor(keys.client, _sign(hashlib.sha256(keys.client).digest(), transcript)))

    def verify(self, server_final: bytes) -> bool:
        """Whether the server, too, knew the password."""
        return hmac.compare_digest(b64decode(_read(_SERVER_FINAL, server_final)[0]), self._signature)


class Server:
    def __init__(self, verifier: Verifier, binding: bytes | None) -> None:
        self.mechanisms = (PLUS, PLAIN) if binding else (PLAIN,)
        self._verifier = verifier
        self._binding = binding or b""
        self._channel = self._nonce = self._transcript = b""

    def first(self, mechanism: bytes, client_first: bytes) -> bytes:
        header, bare, nonce = _read(_CLIENT_FIRST, client_first)
        # "y" says that the client saw no offer of channel binding. If one was made, someone removed it.
        headers = (_BOUND,) if mechanism == PLUS else (b"n,,",) if self._binding else (b"n,,", b"y,,")
        if mechanism not in self.mechanisms or header not in headers:
            raise ProtocolError("the client's SCRAM mechanism or channel binding is not one that was offered")
        self._channel = header + (self._binding if mechanism == PLUS else b"")
        self._nonce = nonce + _nonce()
        challenge = b"r=%b,s=%b,i=%d" % (self._nonce, b64encode(self._verifier.salt), self._verifier.iterations)
        self._transcript = bare + b"," + challenge
        return challenge

    def final(self, client_final: bytes) -> bytes | None:
        """The server's own proof, or None for a wrong password."""
        head, channel, nonce, proof = _read(_CLIENT_FINAL, client_final)
        if nonce != self._nonce or b64decode(channel) != self._channel:
            raise ProtocolError("the client's SCRAM nonce or channel binding does not match")
        transcript = self._transcript + b"," + head
        client_key = _xor(b64decode(proof), _sign(self._verifier.stored_key, transcript))
        if not hmac.compare_digest(hashlib.sha256(client_key).digest(), self._verifier.stored_key):
            return None
        return b"v=" + b64encode(_sign(self._verifier.server_key, transcript))


def end_point(certificate: bytes) -> bytes | None:
    """RFC 5929's tls-server-end-point of a DER certificate. None where its signature names no hash, as Ed25519's."""
    from cryptography import x509
    from cryptography.exceptions import UnsupportedAlgorithm

    try:
        algorithm = x509.load_der_x509_certificate(certificate).signature_hash_algorithm
    except (ValueError, UnsupportedAlgorithm):
        return None
    if algorithm is None:
        return None
    name = "sha256" if algorithm.name in ("md5", "sha1") else algorithm.name.replace("-", "_")
    return hashlib.new(name, certificate).digest()


def _prepare(password: bytes) -> bytes:
    """SASLprep (RFC 4013) as Postgres does it: it checks before it normalises, and uses a refused password as it is."""
    if password.isascii():
        return password
    try:
        spaced = [" " if stringprep.in_table_c12(each) else each for each in password.decode()]
    except UnicodeError:
        return password
    text = "".join(each for each in spaced if not stringprep.in_table_b1(each))
    if not text or any(prohibited(each) for each in text for prohibited in _PROHIBITED):
        return password
    right_to_left = list(map(stringprep.in_table_d1, text))
    if any(right_to_left) and (any(map(stringprep.in_table_d2, text)) or not (right_to_left[0] and right_to_left[-1])):
        return password
    return unicodedata.normalize("NFKC", text).encode()


def _read(pattern: re.Pattern[bytes], message: bytes) -> tuple[bytes, ...]:
    if found := pattern.fullmatch(message):
        return found.groups()
    raise ProtocolError("malformed SCRAM message")


def _nonce() -> bytes:
    return b64encode(secrets.token_bytes(18))


def _sign(key: bytes, message: bytes) -> bytes:
    return hmac.digest(key, message, "sha256")


def _xor(left: bytes, right: bytes) -> bytes:
    return (int.from_bytes(left) ^ int.from_bytes(right)).to_bytes(32)
