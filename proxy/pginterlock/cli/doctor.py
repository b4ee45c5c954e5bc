"""`interlock doctor`: prove that a running proxy guards its database."""

import signal
import sys
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import typer

from pginterlock.cli.client import ApiError, Client
from pginterlock.cli.command import fail, new_app
from pginterlock.cli.policy_options import AsJson, Rules
from pginterlock.cli.terminal import console, plain, print_json
from pginterlock.doctor.compare import compare as compare_clusters
from pginterlock.doctor.connections import read_dsn
from pginterlock.doctor.examine import examine
from pginterlock.doctor.findings import Finding, Unchecked, run
from pginterlock.doctor.given import read_given
from pginterlock.files.text import FileError

app = new_app()

_COLOURS = {"pass": "green", "fail": "bold red", "not checked": "yellow"}


class _Admin:
    @cached_property
    def _client(self) -> Client:
        return Client()

    def get(self, path: str, **query: object) -> Any:
        return self._ask(lambda: self._client.get(path, **query))

    def post(self, path: str, **body: object) -> Any:
        return self._ask(lambda: self._client.post(path, **body))

    @staticmethod
    def _ask(request: Callable[[], Any]) -> Any:
        try:
            return request()
        except ApiError as error:
            raise Unchecked(str(error)) from None


def _dsn(name: str, variable: str, help: str) -> Any:
    return typer.Option(name, metavar="DSN", envvar=variable, help=help)


@app.command()
def doctor(
    dsn: Annotated[str | None, _dsn("--dsn", "INTERLOCK_DSN", "An agent's DSN, through the proxy.")] = None,
    direct: Annotated[
        str | None, _dsn("--direct", "INTERLOCK_DIRECT_DSN", "Postgres itself, as a role that may create a schema.")
    ] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="The proxy's config file.")] = None,
    rules: Rules = None,
    compare: Annotated[
        tuple[str, str] | None, typer.Option(metavar="DSN DSN", help="Only tell whether these are two clusters.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 also if anything was not checked.")] = False,
    as_json: AsJson = False,
) -> None:
    """Send harmless canaries through a running proxy, and look for ways round it. Exits with 1 if a check fails.

    With INTERLOCK_URL and INTERLOCK_TOKEN set, it also sends those that raise a ticket, and closes the tickets.
    """
    if compare and (config or rules):
        fail("--compare takes two DSNs, and neither --config nor --rules")
    if not compare and dsn is None:
        fail("give an agent's DSN with --dsn or INTERLOCK_DSN, or two DSNs with --compare")
    try:
        checks = _compared(*compare) if compare else examine(read_given(dsn or "", direct, config, rules, _Admin()))
    except (ValueError, FileError) as error:
        fail(plain(error))
    findings = _tidily(checks, as_json)
    bad = ("fail", "not checked") if strict else ("fail",)
    raise typer.Exit(any(finding.status in bad for finding in findings))


def _compared(first: str, second: str) -> Generator[Finding, None, None]:
    both = read_dsn(first, "the first DSN"), read_dsn(second, "the second DSN")
    return (finding for finding in [run("compare", lambda: compare_clusters(*both))])


def _tidily(checks: Generator[Finding, None, None], as_json: bool) -> list[Finding]:
    """SIGTERM and a closed pipe unwind the checks, so that the scratch schema is dropped."""
    main = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143)) if main else None
    try:
        with closing(checks):
            return _report(checks, as_json)
    finally:
        if main:
            signal.signal(signal.SIGTERM, before)


def _report(checks: Iterable[Finding], as_json: bool) -> list[Finding]:
    from rich.text import Text

    findings, screen = [], console()
    for finding in checks:
        findings.append(finding)
        if not as_json:
            status = (f"{finding.status:<13}", _COLOURS[finding.status])
            screen.print(Text.assemble(status, f"{finding.check:<12}{plain(finding.evidence)}"), soft_wrap=True)
    tally = Counter(finding.status for finding in findings)
    counts = {"passed": tally["pass"], "failed": tally["fail"], "not_checked": tally["not checked"]}
    if as_json:
        print_json({"checks": [asdict(finding) for finding in findings], **counts})
    elif len(findings) > 1:
        screen.print("\n" + ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts.items()))
    return findings
