import re

import pytest
from sqlalchemy import select

from pginterlock.holds import sessions
from pginterlock.store import tables
from pginterlock.web.app import ROUTERS
from tests.support.desks import location  # noqa: F401
from tests.support.proxy import TOKEN
from tests.web.served import Parsed, Served, words

PUBLIC = {"/healthz", "/readyz", "/metrics", "/static/{name}", "/login", "/login/oidc", "/login/oidc/callback"}
ROUTES = sorted(
    (method, route.path)
    for router in ROUTERS
    for route in router.routes
    for method in route.methods
    if route.path not in PUBLIC
)
FORMS = [path for method, path in ROUTES if method == "POST" and not path.startswith("/api/")]


def test_no_route_shows_or_decides_a_ticket_without_a_session(served, admin):
    ticket = served.hold(sql="DELETE FROM confidential")
    stranger, pretender = served.visitor(None), served.visitor(None)
    pretender.cookies.set(next(iter(admin.cookies)), "a-made-up-secret")
    assert {("GET", "/"), ("POST", "/tickets/{ticket_id}/approve")} < set(ROUTES)
    for method, path in ROUTES:
        url, api = re.sub(r"{\w+}", ticket, path), path.startswith("/api/")
        # A cookie is no key to the API, which has no CSRF check.
        for visitor in (stranger, pretender, *[admin] * api):
            reply = visitor.request(method, url, data={"reason": "no", "csrf": ""})
            assert reply.status_code == (401 if api else 303), path
            assert api or reply.headers["Location"].startswith("/login")
            assert "confidential" not in reply.text
    assert served.ticket(ticket).state == "pending"
    for path in ("/login", "/login/oidc", "/nowhere"):
        assert "backlog" not in stranger.get(path, headers={"Accept": "text/html"}).text


@pytest.mark.parametrize("path", FORMS)
def test_every_form_needs_this_sessions_csrf_token_and_this_origin(served, admin, path):
    ticket = served.hold()
    url = re.sub(r"{\w+}", ticket, path)
    own, others = (re.search(r'"csrf" value="(\w+)"', each.get("/").text)[1] for each in (admin, served.visitor()))
    attempts = [({}, {}), ({"csrf": others}, {}), ({"csrf": "é"}, {})]
    attempts += [({"csrf": own}, {"Origin": origin}) for origin in ("http://127.0.0.1:1", "null")]
    attempts += [({"csrf": own}, {"Sec-Fetch-Site": "same-site"})]
    for fields, headers in attempts:
        assert admin.post(url, data={"reason": "no", **fields}, headers=headers).status_code == 403
    assert (served.ticket(ticket).state, admin.signed_in) == ("pending", True)


def test_another_site_cannot_sign_someone_in(served):
    visitor = served.visitor(None)
    assert visitor.post("/login", data={"token": TOKEN}, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert visitor.post("/login", data={"token": TOKEN}, headers={"Origin": served.url}).status_code == 303


@pytest.mark.parametrize(
    "wanted", ["//example.com", "https://example.com", "/\\example.com", "/\t/example.com", "/a\r\nX: y", "a:b", ""]
)
def test_signing_in_never_leads_to_another_site(served, wanted):
    assert served.visitor(None).post("/login", data={"token": TOKEN, "next": wanted}).headers["Location"] == "/"


def test_signing_in_leads_back_to_the_page_that_was_wanted(served):
    visitor = served.visitor(None)
    form = Parsed(visitor.get("/history?agent=a+b&show=pending", follow_redirects=True))
    (wanted,) = [each["value"] for _, each in form.elements if each.get("name") == "next"]
    reply = visitor.post("/login", data={"token": f" {TOKEN}\n", "next": wanted})
    assert reply.headers["Location"] == "/history?agent=a+b&show=pending"


def test_the_cookie_is_guarded_and_neither_it_nor_the_token_is_stored(served):
    cookie = served.visitor(None).post("/login", data={"token": TOKEN}).headers["Set-Cookie"]
    assert {"HttpOnly", "SameSite=lax"} < set(cookie.split("; "))
    assert TOKEN not in cookie
    stored = str(served.call(served.site.rows(select(tables.sessions))))
    assert cookie.split(";")[0].split("=")[1] not in stored
    assert TOKEN not in stored


def test_behind_tls_the_cookie_is_secure_and_wrong_tokens_are_slowed(tmp_path):
    web = {"public_url": "https://interlock.example.com", "bad_tokens_per_minute": 2}
    with Served(tmp_path, settings=lambda url: web) as served:
        visitor = served.visitor(None)
        cookie = visitor.post("/login", data={"token": TOKEN}).headers["Set-Cookie"]
        assert cookie.startswith("__Host-")
        assert "Secure" in cookie.split("; ")
        replies = [visitor.post("/login", data={"token": "a-guess"}) for _ in range(3)]
        assert [reply.status_code for reply in replies] == [401, 401, 429]
        assert "wrong or has been revoked" in words(replies[0])
        assert "a-guess" not in replies[0].text


def test_a_session_holds_on_every_replica_until_it_is_ended_on_any(location):  # noqa: F811
    with Served(location) as one, Served(location) as two:

        def on_two(visitor):
            twin = two.visitor(None)
            twin.headers["Host"] = one.url.removeprefix("http://")
            twin.cookies.update(dict(visitor.cookies))
            assert twin.signed_in
            return twin

        visitor = one.visitor(one.token("oncall"))
        on_two(visitor).submit("/logout")
        assert not visitor.signed_in

        twin = on_two(one.visitor(one.token("leaver")))
        one.call(one.approvers.revoke("leaver"))
        assert not twin.signed_in
        one.token("leaver")
        assert not twin.signed_in

        twin = on_two(one.visitor())
        one.call(one.approvers.ensure_first("a-new-token-for-the-first-approver"))
        assert not twin.signed_in

        twin = on_two(one.visitor(one.token("sleeper")))
        one.call(one.site.age(tables.sessions, 12 * 3_600))
        assert not twin.signed_in


def test_an_approvers_oldest_session_gives_way(served, monkeypatch):
    monkeypatch.setattr(sessions, "PER_APPROVER", 2)
    token = served.token("many-browsers")
    visitors = [served.visitor(token) for _ in range(3)]
    assert [each.signed_in for each in visitors] == [False, True, True]
