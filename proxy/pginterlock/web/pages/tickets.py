"""The inbox, a ticket, the decision on it, and history."""

from collections.abc import Awaitable
from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from pginterlock.holds.errors import Conflict, Forbidden, Invalid
from pginterlock.holds.quorum import Approver
from pginterlock.holds.ticket import Search, Ticket
from pginterlock.store.store import browsing
from pginterlock.web.documents import ticket_document
from pginterlock.web.pages.browser import PrivatePage, SignedIn, field, given, see
from pginterlock.web.pages.paging import PAGE, Filters, Word, link
from pginterlock.web.pages.render import page
from pginterlock.web.refusals import status_of
from pginterlock.web.services import Provided, WebServices

router = APIRouter(route_class=PrivatePage)

_STATES = {
    "pending": "Pending",
    "approved": "Approved, not used yet",
    "rejected": "Rejected",
    "superseded": "Superseded",
}
_OUTCOMES = {
    "committed": "Committed",
    "ran": "Ran",
    "never_ran": "Approved, never ran",
    "rolled_back": "Rolled back",
    "failed": "Approved, failed",
    "unknown": "Sent, end not seen",
    "undecided": "Expired undecided",
}
LABELS = _STATES | _OUTCOMES


class HistoryFilters(Filters):
    show: Literal[*LABELS] | None = None  # type: ignore[valid-type]
    rule: Word | None = None
    database: Word | None = None
    before: Word | None = None


def shown(ticket: Ticket) -> dict[str, Any]:
    standing = ticket.state if ticket.state in _STATES else ticket.outcome or "unknown"
    given_back = ticket.outcome if ticket.state == "approved" else None
    label = f"{LABELS[given_back]}; may run again" if given_back else LABELS[standing]
    return ticket_document(ticket) | {"standing": standing, "label": label}


def _bar(ticket: Ticket, approver: Approver) -> str | None:
    """Why this person cannot approve a pending ticket."""
    if any(each.approver == approver.name for each in ticket.approvals):
        return "You have approved this."
    if not any(need.admits(approver.groups) for need in ticket.needs):
        return "You are not in that group, so you can only reject it."
    return None


@router.get("/")
async def inbox(request: Request, services: Provided, before: Word | None = None) -> Response:
    tickets = services.tickets
    waiting = [] if before else await tickets.awaited(PAGE)
    found = await tickets.search(Search(states=("pending",), before=before, limit=PAGE + 1))
    first = {each.id for each in waiting}
    return await page(
        request,
        "inbox.html",
        tickets=[shown(each) for each in [*waiting, *(each for each in found[:PAGE] if each.id not in first)]],
        older=link(request, before=found[PAGE - 1].id) if len(found) > PAGE else None,
        newest="/" if before else None,
        here=link(request),
    )


@router.get("/history")
async def history(request: Request, services: Provided) -> Response:
    wanted = HistoryFilters.model_validate(given(request))
    named = wanted.model_dump(include={"agent", "table", "rule", "database", "before"})
    if wanted.show:
        named |= {"states": (wanted.show,)} if wanted.show in _STATES else {"outcome": wanted.show}
    since, until = wanted.period
    with browsing():
        found = await services.tickets.search(Search(since=since, until=until, limit=PAGE + 1, **named))
    return await page(
        request,
        "history.html",
        tickets=[shown(each) for each in found[:PAGE]],
        labels=LABELS,
        query=given(request),
        older=link(request, before=found[PAGE - 1].id) if len(found) > PAGE else None,
        newest=link(request, before=None) if wanted.before else None,
    )


async def _ticket_page(
    request: Request, services: WebServices, ticket: Ticket, template: str, refusal: Exception | None = None
) -> Response:
    following = None
    if ticket.state != "pending":
        pending = await services.tickets.awaited(1) or await services.tickets.search(
            Search(states=("pending",), limit=1)
        )
        following = pending[0].id if pending else None
    return await page(
        request,
        template,
        status_of(refusal) if refusal else 200,
        ticket=shown(ticket),
        bar=_bar(ticket, request.state.viewer.approver),
        mixed=len({each.oidc for each in ticket.approvals}) > 1,
        following=following,
        error=refusal and str(refusal),
        reason=await field(request, "reason") if refusal else "",
    )


@router.get("/tickets/{ticket_id}")
async def ticket(request: Request, services: Provided, ticket_id: str) -> Response:
    return await _ticket_page(request, services, await services.tickets.get(ticket_id), "ticket.html")


@router.get("/tickets/{ticket_id}/live")
async def ticket_live(request: Request, services: Provided, ticket_id: str) -> Response:
    """The parts of the page that change, without the evidence."""
    return await _ticket_page(request, services, await services.tickets.brief(ticket_id), "ticket_live.html")


async def _decided(request: Request, services: WebServices, ticket_id: str, decision: Awaitable[Ticket]) -> Response:
    try:
        return see(f"/tickets/{(await decision).id}")
    except (Conflict, Forbidden, Invalid) as refusal:
        return await _ticket_page(request, services, await services.tickets.get(ticket_id), "ticket.html", refusal)


@router.post("/tickets/{ticket_id}/approve")
async def approve(request: Request, services: Provided, approver: SignedIn, ticket_id: str) -> Response:
    fresh_values = await field(request, "fresh_values") == "yes"
    decision = services.tickets.approve(ticket_id, approver, fresh_values=fresh_values)
    return await _decided(request, services, ticket_id, decision)


@router.post("/tickets/{ticket_id}/reject")
async def reject(request: Request, services: Provided, approver: SignedIn, ticket_id: str) -> Response:
    decision = services.tickets.reject(ticket_id, approver, await field(request, "reason"))
    return await _decided(request, services, ticket_id, decision)
