import json
from pathlib import Path

import jsonschema
import yaml
from typer.testing import CliRunner

from pginterlock.cli.rules import app
from pginterlock.policy.fields import FIELDS, HAZARDS
from pginterlock.policy.load import PACKS, load_policy, pack_path

DOCS = Path(__file__).parents[2] / "docs"


def run(*arguments):
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False)


def test_a_failing_example_is_named_with_its_line(rule_file):
    path = rule_file("""
        rules:
          - id: big
            when: stmt.kind == "delete" && rows > 10
            action: hold
            examples:
              matches:
                - {sql: DELETE FROM t WHERE old, rows: 11}
                - {sql: DELETE FROM t WHERE old, rows: 10}
              passes:
                - SELEC 1
    """)
    result = run("test", path)
    assert result.exit_code == 1
    assert [line.split(": ")[0] for line in result.stdout.splitlines() if "FAIL" in line] == [
        f"FAIL {path}:8",
        f"FAIL {path}:10",
    ]


def test_a_later_file_s_exceptions_do_not_fail_the_default_s_examples(rule_file):
    path = rule_file("""
        sensitive: [orders]
        exceptions:
          - {rule: no-where, tables: orders}
          - {rule: budget, until: 2001-01-01}
    """)
    result = run("test", "--rules", "default", "--rules", path)
    assert result.exit_code == 0
    assert f"{path}:4: this exception to budget has lapsed" in result.stdout


def test_a_file_that_does_not_load_exits_2(rule_file):
    assert run("test", rule_file("rules: [{id: a}]")).exit_code == 2


def test_the_list_shows_each_rule_s_gates():
    listed = {rule["id"]: rule["gates"] for rule in json.loads(run("list", "--json").stdout)["rules"]}
    assert (listed["no-where"], listed["many-rows"]) == (["text"], ["estimate", "measure"])


def test_the_published_schema_is_current_and_accepts_what_the_loader_does():
    schema = json.loads(run("schema").stdout)
    published = json.loads((DOCS / "schema" / "rules.json").read_text())
    assert schema == published, "run: interlock rules schema > docs/schema/rules.json"
    validator = jsonschema.Draft202012Validator(schema)
    for pack in PACKS:
        validator.validate(yaml.safe_load(pack_path(pack).read_text()))
    validator.validate({"exceptions": [{"rule": "budget", "agent": ["a"], "tables": "t", "until": "2030-01-01"}]})
    assert not validator.is_valid({"rules": [{"id": "a", "action": "block"}]})


def test_the_config_schema_is_valid():
    schema = json.loads(run("schema", "config").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    assert "upstream" in schema["properties"]


def test_the_manual_names_every_field_hazard_and_rule_and_its_examples_load(rule_file):
    manual = (DOCS / "rules.md").read_text()
    rules = [rule.id for pack in PACKS for rule in load_policy([pack]).declared]
    assert [name for name in (*FIELDS, *HAZARDS, *rules) if f"`{name}`" not in manual] == []
    for block in manual.split("```yaml\n")[1:]:
        assert run("test", "default", rule_file(block.partition("```")[0])).exit_code == 0
