"""Statements that steer the session: settings and transaction control."""

from typing import Any

from pginterlock.sql.facts import Control, Effect, Facts, Setting
from pginterlock.sql.parser import Node
from pginterlock.sql.tree import constant, options

_ACTIONS: dict[str, Any] = {
    "BEGIN": "begin",
    "START": "begin",
    "COMMIT": "commit",
    "ROLLBACK": "rollback",
    "SAVEPOINT": "savepoint",
    "RELEASE": "release",
    "ROLLBACK_TO": "rollback_to",
    "PREPARE": "prepare_transaction",
    "COMMIT_PREPARED": "finish_prepared",
    "ROLLBACK_PREPARED": "finish_prepared",
}


def transaction_facts(node: Node) -> Facts:
    action = _ACTIONS[node["kind"].removeprefix("TRANS_STMT_")]
    control = Control(action, node.get("chain", False), node.get("savepoint_name"), _read_only(node.get("options", [])))
    kind = "rollback" if action == "rollback_to" else action
    return Facts(kind, Effect.CONTROL, control=control, alone="must" if action == "finish_prepared" else None)


def set_facts(node: Node) -> Facts:
    if node["kind"] == "VAR_SET_MULTI" and node["name"] != "SESSION CHARACTERISTICS":
        read_only = _read_only(node["args"]) if node["name"] == "TRANSACTION" else None
        return Facts("set", Effect.CONTROL, control=Control("set_transaction", read_only=read_only))
    return Facts("reset" if "RESET" in node["kind"] else "set", Effect.SESSION, settings=settings_of(node))


def settings_of(node: Node, *, stored: bool = False) -> tuple[Setting, ...]:
    kind, local = node["kind"], node.get("is_local", False)
    if kind == "VAR_SET_MULTI":
        if node["name"] == "TRANSACTION SNAPSHOT":
            return ()
        return tuple(
            Setting(f"default_{name}", _mode(value), "stored" if stored else "characteristics", local)
            for name, value in options(node["args"]).items()
        )
    values = [constant(argument) for argument in node.get("args", [])]
    value = ", ".join(v for v in values if v is not None) if values and None not in values else None
    resets = kind in ("VAR_RESET", "VAR_RESET_ALL", "VAR_SET_DEFAULT")
    return (Setting(node.get("name", "*").lower(), value, "stored" if stored else "reset" if resets else "set", local),)


def _mode(value: Node | None) -> str | None:
    text = constant(value or {})
    return {"1": "on", "0": "off"}.get(text or "", text)


def _read_only(modes: list[Node]) -> bool | None:
    given = options(modes).get("transaction_read_only")
    return None if given is None else constant(given) == "1"
