import pytest
from sqlalchemy import select

from pginterlock.holds.approvers import Approvers
from pginterlock.holds.errors import Conflict, Invalid
from pginterlock.holds.quorum import Approver
from pginterlock.store import tables
from tests.support.desks import sqlite_only

ADMIN = Approver("admin", (), True)


async def test_the_first_token_is_made_once_and_the_environment_replaces_it(site):
    approvers = Approvers(await site.store())
    made = await approvers.ensure_first(None)
    assert await approvers.ensure_first("") is None
    assert await approvers.authenticate(made) == ADMIN
    assert made not in repr(await site.rows(select(tables.approvers)))
    for given in ("first-token-from-the-environment\n", "second-token-from-the-environment", None):
        assert await approvers.ensure_first(given) is None
    tokens = (made, "first-token-from-the-environment", "second-token-from-the-environment", "")
    assert [await approvers.authenticate(token) for token in tokens] == [None, None, ADMIN, None]


async def test_approvers_are_added_revoked_and_added_again(site):
    approvers = Approvers(await site.store())
    await approvers.ensure_first(None)
    _, token = await approvers.add("OnCall", ADMIN, groups=["dba", " dba"])
    assert await approvers.authenticate(token) == Approver("oncall", ("dba",))
    with pytest.raises(Conflict, match="already exists"):
        await approvers.add("ONCALL", ADMIN)
    with pytest.raises(Invalid, match="name"):
        await approvers.add("on call", ADMIN)
    with pytest.raises(Conflict, match="only admin"):
        await approvers.revoke("admin")
    await approvers.revoke("OnCall")
    _, renewed = await approvers.add("oncall", ADMIN)
    assert [await approvers.authenticate(each) for each in (token, renewed)] == [None, Approver("oncall")]


@sqlite_only
async def test_a_restart_neither_revives_a_revoked_token_nor_promotes_someones_own(site):
    approvers = Approvers(await site.store())
    first = await approvers.ensure_first(None)
    await approvers.add("root", ADMIN, admin=True)
    _, personal = await approvers.add("oncall", ADMIN)
    await approvers.revoke("admin")
    for token in (first, personal):
        await approvers.ensure_first(token)
    assert [await approvers.authenticate(each) for each in (first, personal)] == [None, Approver("oncall")]
