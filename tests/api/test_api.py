import re

import pytest

from pginterlock.store.store import StoreError
from tests.support.desks import NEEDS_DBA
from tests.support.proxy import TOKEN


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_no_api_route_answers_without_a_valid_token(admin):
    ticket_id = admin.hold()
    paths = {path: list(methods) for path, methods in admin.app.openapi()["paths"].items() if "/api/" in path}
    assert len(paths) >= 11
    for path, methods in paths.items():
        url = admin.url + re.sub(r"\{.*?\}", ticket_id, path)
        for method in methods:
            for header in ("", "Bearer", f"Basic {TOKEN}", f"Bearer {TOKEN}x"):
                reply = admin.http.request(method, url, headers={"Authorization": header}, json={"reason": "no"})
                assert reply.status_code in (401, 429), (method, path, header)
                assert list(reply.json()) == ["detail"]
    assert admin.state(ticket_id) == "pending"
    assert admin.http.get(f"{admin.url}/openapi.json").status_code == 404


def test_guessing_is_slowed_and_cannot_lock_out_a_long_token(admin):
    replies = [admin.http.get("tickets", headers=bearer(f"guess{n}")) for n in range(12)]
    assert [reply.status_code for reply in replies] == [401] * 10 + [429] * 2
    assert 0 < int(replies[-1].headers["Retry-After"]) <= 60
    assert admin.http.get("tickets").status_code == 200


def test_probes_and_metrics_need_no_token(admin, monkeypatch):
    def get(path):
        reply = admin.http.get(admin.url + path, headers={"Authorization": ""})
        return reply.status_code, reply.text

    assert [get("/healthz"), get("/readyz"), get("/metrics")] == [(200, "ok\n"), (200, "ok\n"), (200, "up 1\n")]
    monkeypatch.setattr(admin, "obstacle", "draining")
    assert [get("/healthz"), get("/readyz")] == [(200, "ok\n"), (503, "draining\n")]


def test_tickets_are_listed_in_pages_shown_and_decided(admin):
    first, second, third = (admin.hold() for _ in range(3))
    page = admin.http.get("tickets", params={"agent": admin.agent, "state": "pending", "limit": 2})
    rest = admin.http.get("tickets" + page.links["next"]["url"])
    assert [ticket["id"] for ticket in page.json() + rest.json()] == [third, second, first]
    assert (page.headers["Cache-Control"], rest.links) == ("no-store", {})

    ticket = admin.http.get(f"tickets/{first.lower()}").json()
    assert (ticket["rules"], ticket["evidence"]["counts"][0]["rows"]) == (["many-rows"], 500)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", ticket["created_at"])
    assert admin.http.post(f"tickets/{first}/approve").json()["decided_by"] == "admin"
    assert admin.http.post(f"tickets/{second}/reject", json={"reason": "Too many."}).json()["reason"] == "Too many."
    assert admin.http.post(f"tickets/{second}/approve").status_code == 409
    decided = admin.http.get("tickets", params={"agent": admin.agent, "state": ["approved", "rejected"]}).json()
    assert [(each["id"], each["state"]) for each in decided] == [(second, "rejected"), (first, "approved")]


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("tickets/NOPE%00", None, 404, "no ticket"),
        ("tickets?before=NOPE", None, 404, "no ticket"),
        ("tickets?state=open", None, 422, "state: "),
        ("tickets?agnet=x", None, 422, "agnet: "),
        ("tickets?limit=501", None, 422, "limit: "),
        ("tickets/ID/reject", b"{}", 422, "reason: Field required"),
        ("tickets/ID/approve", b'{"fresh_values": "no"}', 422, "fresh_values: "),
        ("tickets/ID/approve", b'{"fresh_values": true}', 422, "no timestamp or UUID"),
        ("tickets/ID/approve", b"{", 422, "body: JSON"),
        ("tickets/ID/approve", b" " * 10_001, 413, "10,000 bytes"),
        ("tickets/ID/approve", [b" " * 6_000] * 2, 413, "10,000 bytes"),
        ("grants", b'{"agent": "a", "seconds": 60, "table": ["t"]}', 422, "table: Extra"),
        ("grants", b'{"agent": "a", "seconds": NaN}', 422, "must last"),
        ("grants/G-NOPE/revoke", b"", 404, "no grant"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_gets_one_sentence_and_decides_nothing(admin, path, body, status, words):
    ticket_id = admin.hold()
    method, headers = "GET" if body is None else "POST", {"Content-Type": "application/json"}
    reply = admin.http.request(method, path.replace("ID", ticket_id), content=body, headers=headers)
    assert reply.status_code == status
    assert words in reply.json()["detail"]
    assert admin.state(ticket_id) == "pending"


def test_only_an_admin_manages_approvers_and_revoking_one_ends_their_approvals(admin):
    ticket_id = admin.hold(matches=(NEEDS_DBA,))
    assert admin.http.post(f"tickets/{ticket_id}/approve").status_code == 403
    theirs = bearer(admin.http.post("approvers", json={"name": admin.agent, "groups": ["dba"]}).json()["token"])
    assert admin.http.post("approvers", json={"name": "friend"}, headers=theirs).status_code == 403
    assert admin.http.post("approvers/admin/revoke", headers=theirs).status_code == 403
    assert "token" not in admin.http.get("approvers", headers=theirs).text
    assert admin.http.post(f"tickets/{ticket_id}/approve", headers=theirs).json()["state"] == "approved"

    admin.http.post(f"approvers/{admin.agent}/revoke").raise_for_status()
    assert admin.http.get("tickets", headers=theirs).status_code == 401
    assert admin.state(ticket_id) == "expired"
    recorded = admin.call(admin.site.recorded("approver"))
    assert [entry["event"] for entry in recorded if entry["approver"] == admin.agent] == ["added", "revoked"]


def test_a_failing_store_is_a_503_with_the_cause(admin, monkeypatch):
    async def locked(*_, **__):
        raise StoreError("the store failed: database is locked")

    ticket_id = admin.hold()
    monkeypatch.setattr(admin.site.last, "run", locked)
    reply = admin.http.post(f"tickets/{ticket_id}/approve")
    assert (reply.status_code, reply.json()) == (503, {"detail": "the store failed: database is locked"})
