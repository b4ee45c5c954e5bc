"""Who is asking. Annotate a parameter with `Authenticated`, or give a router `Depends(authenticated)`."""

import ipaddress
import math
import time
from collections import deque
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from pginterlock.holds.approvers import LONG_TOKEN
from pginterlock.holds.quorum import Approver
from pginterlock.web.services import services_of

ADDRESSES_KEPT = 10_000


class BadTokens:
    """The wrong tokens from each address in the last minute."""

    def __init__(self, per_minute: int) -> None:
        self._per_minute = per_minute
        self._seen: dict[str, deque[float]] = {}

    def wait(self, address: str) -> int:
        """Seconds until the address may try again."""
        seen = self._seen.get(address)
        if not seen or len(seen) < self._per_minute:
            return 0
        return max(0, math.ceil(seen[0] + 60 - time.monotonic()))

    def add(self, address: str) -> None:
        seen = self._seen.pop(address, deque(maxlen=self._per_minute))
        if len(self._seen) >= ADDRESSES_KEPT:
            del self._seen[next(iter(self._seen))]
        seen.append(time.monotonic())
        self._seen[address] = seen


def _address(request: Request) -> str:
    host = request.client.host if request.client else ""
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    # One IPv6 client has a whole /64 to send from.
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))


async def check_token(request: Request, token: str) -> Approver:
    """Raises 401, or 429 once the address has sent too many wrong ones."""
    bad: BadTokens = request.app.state.bad_tokens
    address, approver = _address(request), None
    # An agent often shares the approver's address, and must not be able to lock them out. So a token that is too
    # long to guess is always checked.
    exempt = len(token) >= LONG_TOKEN
    if exempt or not bad.wait(address):
        approver = await (await services_of(request)).approvers.authenticate(token)
    wait = bad.wait(address)  # asked again, or guesses sent all at once would all be answered
    if approver and (exempt or not wait):
        return approver
    if wait:
        raise HTTPException(429, f"too many wrong tokens; try again in {wait} s", {"Retry-After": str(wait)})
    bad.add(address)
    raise HTTPException(401, "the token is wrong or has been revoked", {"WWW-Authenticate": "Bearer"})


async def authenticated(request: Request) -> Approver:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise HTTPException(
            401, "send an approver's token: Authorization: Bearer TOKEN", {"WWW-Authenticate": "Bearer"}
        )
    return await check_token(request, token.strip())


Authenticated = Annotated[Approver, Depends(authenticated)]


async def administrator(approver: Authenticated) -> Approver:
    if not approver.admin:
        raise HTTPException(403, f"only an admin may do this, and {approver.name} is not one")
    return approver


Administrator = Annotated[Approver, Depends(administrator)]
