"""`interlock check --dsn`: the database resolves names and counts rows. No statement of the script is run."""

import asyncio
from dataclasses import asdict, replace

import psycopg
from psycopg.conninfo import conninfo_to_dict

from pginterlock.cli.command import fail
from pginterlock.cli.terminal import plain
from pginterlock.policy.policy import Policy
from pginterlock.policy.script import Finding, Script, parse_search_path
from pginterlock.policy.subject import Change
from pginterlock.radius.alter import settle
from pginterlock.radius.backend import NO_VALUES, Backend, BackendError
from pginterlock.radius.catalog import look_up
from pginterlock.radius.count import confirm
from pginterlock.radius.estimate import Estimate, plan
from pginterlock.radius.measure import OPERATIONS
from pginterlock.radius.offline import DirectBackend
from pginterlock.sql.facts import Effect, Statement
from pginterlock.sql.script import read_script
from pginterlock.sql.tree import quote

PROBE_SECONDS = 5.0
_NO_SUCH_PARAMETER = "42P02"
_BEGIN = "BEGIN READ ONLY; SET LOCAL statement_timeout = '30s'; SET LOCAL standard_conforming_strings = on"


def check_in_database(policy: Policy, text: str, dsn: str, agent: str | None, database: str | None) -> list[Finding]:
    statements = read_script(text)
    try:
        options = {"connect_timeout": "10", **conninfo_to_dict(dsn), "client_encoding": "utf8"}
    except psycopg.Error:
        fail("--dsn is not a valid connection string")  # libpq's message would quote it, password and all

    async def run() -> list[Finding]:
        conninfo = psycopg.conninfo.make_conninfo("", **options)
        connection = await psycopg.AsyncConnection.connect(conninfo, autocommit=True)
        try:
            await connection.execute(_BEGIN)
            backend = DirectBackend(connection)
            ((shown,),) = await backend.ask("SHOW search_path")
            names = agent or connection.info.user, database or connection.info.dbname
            script = Script(policy, *names, text, parse_search_path(shown or ""))
            checker = _Checker(policy, *names, script, backend)
            return [await checker.check(statement) for statement in statements]
        finally:
            await connection.close()

    try:
        return asyncio.run(run())
    except (psycopg.Error, BackendError) as error:
        fail(f"cannot use the database: {plain(' '.join(str(error).split()))}")


class _Checker:
    def __init__(self, policy: Policy, agent: str, database: str, script: Script, backend: Backend) -> None:
        self._policy, self._agent, self._database = policy, agent, database
        self._script, self._backend = script, backend
        self._search_path = script.guess.search_path

    async def check(self, statement: Statement) -> Finding:
        script, backend = self._script, self._backend
        runs = script.runs(statement)
        await self._follow_search_path()
        # The script's temporary tables do not exist here, and a real table of the same name is not the one meant.
        hidden = [name for name in runs.facts.tables if not name.schema and name.name in script.guess.temporary]
        catalog = await look_up(backend, [n for n in runs.facts.tables if n not in hidden], runs.facts.functions)
        runs = replace(runs, facts=await settle(backend, runs.facts, catalog, timeout=PROBE_SECONDS))
        subject = self._policy.describe(runs, catalog, script.guess)

        facts, estimate, counts = runs.facts, Estimate(), []
        denied = self._policy.judge_text(self._agent, self._database, subject).action == "deny"
        # Planning runs a statement's immutable and stable functions, so one that is denied is not even planned.
        if not denied and not hidden:
            if facts.writes or self._policy.wants_cost(self._agent, self._database, subject):
                estimate = await plan(backend, runs, NO_VALUES, catalog, timeout=PROBE_SECONDS)
            if facts.effect is not Effect.READ and not estimate.error:
                counts = await confirm(backend, runs, NO_VALUES, catalog, estimate, timeout=PROBE_SECONDS)
        changes = [
            Change(count.table, count.operation, count.rows) for count in counts if count.operation in OPERATIONS
        ]
        finding = script.judge(statement, subject, changes or script.plain_inserts(facts), estimate.cost, catalog)
        finding.details = {"counts": [asdict(count) for count in counts], "cost": estimate.cost}
        if estimate.error and (script.changed_schema or estimate.error.sqlstate == _NO_SUCH_PARAMETER):
            finding.details["note"] = f"not counted: {estimate.error}"
        elif estimate.error:
            finding.details["error"] = str(estimate.error)
        elif hidden and facts.writes and not subject.temporary:
            finding.details["note"] = "not counted: it uses a temporary table that the script makes"
        script.follow(runs)
        return finding

    async def _follow_search_path(self) -> None:
        if self._search_path != self._script.guess.search_path:
            self._search_path = self._script.guess.search_path
            path = ", ".join(map(quote, self._search_path or ()))
            await self._backend.ask("SELECT pg_catalog.set_config('search_path', $1, true)", path)
