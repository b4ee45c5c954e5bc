"""The filters and links that the lists share."""

from datetime import UTC, date, datetime, time
from typing import Annotated
from urllib.parse import urlencode

from fastapi import Request
from pydantic import BaseModel, Field

from pginterlock.web.pages.browser import given

PAGE = 50

Word = Annotated[str, Field(max_length=300, pattern=r"^[^\x00]*$")]


class Filters(BaseModel):
    agent: Word | None = None
    table: Word | None = None
    since: date | None = None
    until: date | None = None

    @property
    def period(self) -> tuple[float | None, float | None]:
        """In UTC, with both days whole."""
        days = (self.since, self.until)
        since, until = (datetime.combine(day, time(), UTC).timestamp() if day else None for day in days)
        return since, None if until is None else until + 86_400


def link(request: Request, **changes: object) -> str:
    """This page's address with some of its query changed. None removes a field."""
    query = {name: value for name, value in (given(request) | changes).items() if value is not None}
    return f"{request.url.path}?{urlencode(query)}".rstrip("?")
