"""The record: its entries, each transaction's rows, and its undo script."""

from contextlib import suppress
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import Field

from pginterlock.record import history
from pginterlock.record.history import IsSensitive
from pginterlock.record.images import ImagesError
from pginterlock.record.record import Record
from pginterlock.record.undo import request as undo
from pginterlock.record.undo.net import CannotUndo
from pginterlock.store.record_entries import Search
from pginterlock.store.store import StoreError, browsing
from pginterlock.web.pages.browser import PrivatePage, SignedIn, field, given
from pginterlock.web.pages.paging import PAGE, Filters, link
from pginterlock.web.pages.render import page
from pginterlock.web.services import Provided

SHOWN_SCRIPT = 300_000  # characters

router = APIRouter(prefix="/record", route_class=PrivatePage)


class RecordFilters(Filters):
    show: Literal["commit", "refusal", "all"] = "commit"
    before: str | None = Field(None, pattern=r"^[0-9]{1,18}-[0-9a-f]{1,40}$")


async def _flush(record: Record) -> None:
    with suppress(StoreError):  # what the store holds can still be read
        await record.flush()


async def _transaction(record: Record, id: str) -> undo.Chosen:
    await _flush(record)
    with browsing():
        found = await undo.settled(record, id, 3)
    if not found:
        raise HTTPException(404, f"the record has no transaction {id[:40]}")
    return found[0]


async def _script(record: Record, chosen: undo.Chosen, mask: IsSensitive | None, skip_triggers: bool = False) -> str:
    try:
        with browsing():
            return await undo.script_text(record, [chosen], is_sensitive=mask, skip_triggers=skip_triggers)
    except (CannotUndo, ImagesError) as error:
        raise HTTPException(409, f"cannot undo: {error}") from None


@router.get("")
async def entries(request: Request, services: Provided) -> Response:
    wanted, record = RecordFilters.model_validate(given(request)), services.record
    kinds = () if wanted.show == "all" else (wanted.show,)
    await _flush(record)
    with browsing():
        search = Search(kinds, wanted.agent, wanted.table, *wanted.period, wanted.before)
        found = await history.entries(record, search, PAGE + 1)
    return await page(
        request,
        "record.html",
        entries=found[:PAGE],
        query=given(request),
        problem=record.recorder_problem,
        gaps=record.gaps,
        older=link(request, before=found[PAGE - 1]["cursor"]) if len(found) > PAGE else None,
        newest=link(request, before=None) if wanted.before else None,
    )


@router.get("/{id}")
async def transaction(
    request: Request, services: Provided, id: str, offset: Annotated[int, Query(ge=0, le=10**15)] = 0
) -> Response:
    chosen, diff, lost = await _transaction(services.record, id), None, None
    try:
        with browsing():
            diff = await history.diff(services.record, chosen.transaction, services.policy().is_sensitive, offset, PAGE)
    except ImagesError as error:
        lost = str(error)
    return await page(request, "transaction.html", entry=chosen.summary, diff=diff, lost=lost, size=PAGE)


@router.get("/{id}/undo")
async def undo_script(request: Request, services: Provided, approver: SignedIn, id: str) -> Response:
    chosen, script = await _transaction(services.record, id), ""
    if chosen.changes <= undo.MOST_CHANGES_HERE:
        script = await _script(services.record, chosen, services.policy().is_sensitive)
    header, _, body = script[:SHOWN_SCRIPT].partition("\n\n")
    return await page(
        request,
        "undo.html",
        entry=chosen.summary,
        header=header,
        body=body,
        cut=max(0, len(script) - SHOWN_SCRIPT),
        most=undo.MOST_CHANGES_HERE,
        may_fetch=undo.may_fetch(services.record, approver.name),
    )


@router.post("/{id}/undo")
async def download(request: Request, services: Provided, approver: SignedIn, id: str) -> Response:
    """A POST, because it hands out unmasked values and the record notes that."""
    chosen = await _transaction(services.record, id)
    try:
        await undo.hand_over(services.record, [chosen], approver.name)
    except undo.NotAllowed as error:
        raise HTTPException(403, str(error)) from None
    script = await _script(services.record, chosen, None, await field(request, "skip_triggers") == "yes")
    name = "".join(filter(str.isalnum, chosen.transaction.id))
    return PlainTextResponse(script, headers={"Content-Disposition": f'attachment; filename="undo-{name}.sql"'})
