"""What keeps tickets rare: grants, and the report of observe mode."""

from itertools import groupby
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from pginterlock.store.store import browsing
from pginterlock.web.documents import grant_document
from pginterlock.web.pages.browser import PrivatePage, SignedIn, given, see
from pginterlock.web.pages.paging import Word, link
from pginterlock.web.pages.render import page
from pginterlock.web.services import Provided

SHAPES = 10
SHAPES_OF_ONE_RULE = 200

router = APIRouter(route_class=PrivatePage)


@router.get("/grants")
async def grants(request: Request, services: Provided, ended: bool = False) -> Response:
    with browsing():
        found = await services.tickets.grants.search(ended=ended)
    return await page(request, "grants.html", grants=map(grant_document, found), ended=ended)


@router.post("/grants/{grant_id}/revoke")
async def revoke(services: Provided, approver: SignedIn, grant_id: str) -> Response:
    await services.tickets.grants.revoke(grant_id, approver)
    return see("/grants?ended=true")


@router.post("/grants/{grant_id}/sign")
async def sign(services: Provided, approver: SignedIn, grant_id: str) -> Response:
    await services.tickets.grants.sign(grant_id, approver)
    return see("/grants")


@router.get("/observed")
async def observed(
    request: Request,
    services: Provided,
    agent: Annotated[Word, Query()] = "",
    rule: Annotated[Word, Query()] = "",
) -> Response:
    with browsing():
        found = await services.tickets.tally.report(agent=agent.strip(), rule=rule.strip())
    rules = []
    for (name, action), same in groupby(sorted(found, key=lambda s: (s.rule, s.action)), lambda s: (s.rule, s.action)):
        shapes = list(same)
        rules.append((sum(each.count for each in shapes), name, action, shapes, link(request, rule=name)))
    rules.sort(key=lambda each: -each[0])
    most = SHAPES_OF_ONE_RULE if rule else SHAPES
    return await page(request, "observed.html", rules=rules, most=most, query=given(request))
