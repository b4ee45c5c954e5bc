"""interlock rules: test rule files, list what is in force, and print the JSON Schemas."""

import time
from enum import StrEnum
from typing import Annotated, Any

import typer

from pginterlock.cli.command import new_app
from pginterlock.cli.policy_options import EXCERPT, AsJson, Rules, policy_from
from pginterlock.cli.terminal import one_line, plain, print_json
from pginterlock.policy.examples import run_examples
from pginterlock.policy.schema import RuleFile

app = new_app("Test rule files, list the rules in force, and print the JSON Schemas.")

Paths = Annotated[list[str] | None, typer.Argument(help="The same as --rules.")]


class Schema(StrEnum):
    RULES = "rules"
    CONFIG = "config"


@app.command("test")
def run_tests(paths: Paths = None, rules: Rules = None) -> None:
    """Load rule files and run their examples. Exits 1 if one fails, and 2 if a file does not load."""
    policy = policy_from([*(rules or ()), *(paths or ())])
    outcomes = list(run_examples(policy))
    failures = [outcome for outcome in outcomes if outcome.failure]
    for rule, case, failure in failures:
        print(plain(f"FAIL {case.place}: rule {rule.id}: {failure}"))
        if case.example.sql:
            print(f"     {one_line(case.example.sql, EXCERPT)}")
    for rule in policy.rules:
        if not rule.examples:
            print(plain(f"note {rule.place}: rule {rule.id} has no examples"))
        for exception in rule.exceptions:
            if exception.until is not None and exception.until <= time.time():
                print(plain(f"note {exception.place}: this exception to {rule.id} has lapsed"))
    print(f"{len(outcomes) - len(failures)} passed, {len(failures)} failed")
    raise typer.Exit(1 if failures else 0)


@app.command("list")
def list_rules(paths: Paths = None, rules: Rules = None, as_json: AsJson = False) -> None:
    """List the rules in force after all overrides, and the gates at which each runs."""
    policy = policy_from([*(rules or ()), *(paths or ())])
    listed: list[dict[str, Any]] = [
        {
            "id": rule.id,
            "action": rule.action.value,
            "gates": [gate for gate in ("text", "estimate", "measure") if gate in rule.gates],
            "when": rule.when,
            "message": rule.message,
            "group": rule.group,
            "approvers": rule.approvers,
            "exceptions": [exception.place for exception in rule.exceptions],
            "source": rule.place,
        }
        for rule in policy.rules
    ]
    sensitive = [{"pattern": str(entry), "action": entry.action} for entry in policy.sensitive]
    if as_json:
        print_json({"rules": listed, "sensitive": sensitive})
        return
    width = max((len(rule["id"]) for rule in listed), default=0)
    for rule in listed:
        print(
            f"{rule['id']:<{width}}  {rule['action']}  {','.join(rule['gates']):<21}  {one_line(rule['when'], EXCERPT)}"
        )
    for entry in sensitive:
        print(plain(f"sensitive: {entry['pattern']} ({entry['action']})"))


@app.command()
def schema(which: Annotated[Schema, typer.Argument(help="rules or config.")] = Schema.RULES) -> None:
    """Print the JSON Schema of a rule file or of a config file, for editors."""
    if which is Schema.RULES:
        generated = RuleFile.model_json_schema()
    else:
        from pginterlock.server.config import Config

        generated = Config.model_json_schema()
    print_json({"$schema": "https://json-schema.org/draft/2020-12/schema", **generated})
