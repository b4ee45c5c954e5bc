"""Signing in, with a token or through the OpenID provider, and signing out."""

from urllib.parse import quote, unquote, urlsplit

from fastapi import APIRouter, HTTPException, Request, Response

from pginterlock.web.auth import check_token
from pginterlock.web.pages.browser import Cookie, PrivatePage, PublicPage, field, local_path, see
from pginterlock.web.pages.oidc import CALLBACK, Attempt, Provider
from pginterlock.web.pages.render import page
from pginterlock.web.services import Provided

ATTEMPT_SECONDS = 600

router = APIRouter(route_class=PublicPage)
signed_in = APIRouter(route_class=PrivatePage)


async def _form(request: Request, next: str, status: int = 200, error: str | None = None) -> Response:
    settings, start = request.app.state.services.settings, None
    if settings.oidc:
        # The provider sends people back to public_url, so that is where the attempt's cookie must be set.
        start = f"{settings.public_url.rstrip('/')}/login/oidc?next={quote(local_path(next), safe='')}"
    host = settings.oidc and urlsplit(settings.oidc.issuer).hostname
    return await page(request, "login.html", status, next=local_path(next), error=error, start=start, provider=host)


async def _welcome(request: Request, secret: str, next: str) -> Response:
    cookie, reply = Cookie(request, "session"), see(local_path(next))
    if earlier := cookie.read():
        await request.app.state.sessions.close(earlier)
    cookie.write(reply, secret, request.app.state.services.settings.session_ttl)
    return reply


def _provider(request: Request) -> Provider:
    provider: Provider | None = request.app.state.provider
    if provider is None:
        raise HTTPException(404, "no OpenID provider is configured (web.oidc)")
    return provider


@router.get("/login")
async def login_form(request: Request, next: str = "/") -> Response:
    return await _form(request, next)


@router.post("/login")
async def login(request: Request) -> Response:
    token, next = (await field(request, "token")).strip(), await field(request, "next")
    try:
        await check_token(request, token)
    except HTTPException as error:
        return await _form(request, next, error.status_code, error.detail)
    return await _welcome(request, await request.app.state.sessions.open_by_token(token), next)


@router.get("/login/oidc")
async def start_oidc(request: Request, next: str = "/") -> Response:
    attempt = Attempt.new()
    reply = see(await _provider(request).authorization_url(attempt))
    # In the browser and not in the store, which a stranger could otherwise fill.
    Cookie(request, "attempt").write(reply, ".".join([*attempt, quote(local_path(next), safe="")]), ATTEMPT_SECONDS)
    return reply


@router.get(CALLBACK)
async def finish_oidc(request: Request, services: Provided) -> Response:
    provider, cookie = _provider(request), Cookie(request, "attempt")
    *parts, next = cookie.read().split(".", len(Attempt._fields))
    if len(parts) != len(Attempt._fields) or not all(parts):
        raise HTTPException(400, "this sign-in did not start in this browser, or took over 10 minutes")
    person = await provider.person(Attempt(*parts), request.query_params)
    sessions, issuer = request.app.state.sessions, provider.settings.issuer.rstrip("/")
    secret, added = await sessions.open_by_provider(issuer, *person)
    if added:
        entry = {"approver": person.email.lower(), "event": "added", "by": issuer, "groups": [], "admin": False}
        services.record.append("approver", None, entry)
    reply = await _welcome(request, secret, unquote(next))
    cookie.clear(reply)
    return reply


@signed_in.post("/logout")
async def logout(request: Request) -> Response:
    cookie, reply = Cookie(request, "session"), see("/login")
    await request.app.state.sessions.close(cookie.read())
    cookie.clear(reply)
    return reply
