"""From one statement's tree to its facts."""

from dataclasses import replace

from pginterlock.lock_modes import EXCLUSIVE, GENTLE, MODES, SHARE, strongest
from pginterlock.sql.block import Block, read_block
from pginterlock.sql.contained import contained
from pginterlock.sql.ddl import adds_not_valid, alterations_of, created, is_concurrent, runs_alone, verb
from pginterlock.sql.facts import BlockFacts, Columns, Effect, Facts, Prepared, Setting, Write
from pginterlock.sql.folding import Folder
from pginterlock.sql.parser import Node
from pginterlock.sql.scans import scans_in
from pginterlock.sql.session import set_facts, settings_of, transaction_facts
from pginterlock.sql.tree import descend, enabled, options, relation_name, unwrap
from pginterlock.sql.walk import walk
from pginterlock.sql.writes import setting_updated, writes_of

QUERIES = {
    "SelectStmt": "select",
    "InsertStmt": "insert",
    "UpdateStmt": "update",
    "DeleteStmt": "delete",
    "MergeStmt": "merge",
}
_PLAIN = {
    "ClosePortalStmt": ("close", Effect.SESSION),
    "ListenStmt": ("listen", Effect.SESSION),
    "UnlistenStmt": ("unlisten", Effect.SESSION),
    "NotifyStmt": ("notify", Effect.SESSION),
    "ConstraintsSetStmt": ("set", Effect.SESSION),
    "CheckPointStmt": ("checkpoint", Effect.MAINTENANCE),
    "LoadStmt": ("load", Effect.MAINTENANCE),
    "CallStmt": ("call", Effect.CODE),
}
_STORES_SETTINGS = ("AlterRoleSetStmt", "AlterDatabaseSetStmt", "CreateFunctionStmt", "AlterFunctionStmt")


def classify(statement: Node, folder: Folder) -> Facts:
    kind, node = unwrap(statement)
    if kind in QUERIES:
        return _query(QUERIES[kind], statement, folder, contained(statement))
    if kind in _PLAIN:
        return _naming(*_PLAIN[kind], node)
    match kind:
        case "TransactionStmt":
            return transaction_facts(node)
        case "LockStmt":
            return replace(_naming("lock", Effect.SESSION, node), lock=MODES[node["mode"] - 1])
        case "VariableSetStmt":
            return set_facts(node)
        case "VariableShowStmt":
            return Facts("show", Effect.READ, shows=node["name"].lower())
        case "FetchStmt":
            return Facts("move" if node.get("ismove") else "fetch", Effect.READ)
        case "DeclareCursorStmt":
            return _query("declare", node["query"], folder)
        case "CopyStmt":
            return _copy(node, folder)
        case "ExplainStmt":
            return _explain(node, folder)
        case "PrepareStmt":
            return replace(
                _naming("prepare", Effect.SESSION, node), settings=(), prepared=Prepared("prepare", node["name"])
            )
        case "ExecuteStmt":
            prepared = Prepared("execute", node["name"])
            return replace(_naming("execute", Effect.SESSION, node), prepared=prepared, plannable=True)
        case "DeallocateStmt":
            return Facts("deallocate", Effect.SESSION, prepared=Prepared("deallocate", node.get("name")))
        case "DiscardStmt" if node["target"] == "DISCARD_ALL":
            reset, forget = Setting("*", None, "reset"), Prepared("deallocate", None)
            return Facts("discard", Effect.SESSION, settings=(reset,), prepared=forget, alone="must")
        case "DiscardStmt":
            return Facts("discard", Effect.SESSION)
        case "DoStmt":
            return block_facts(read_block(node), folder)
        case "TruncateStmt":
            cascade = node.get("behavior") == "DROP_CASCADE"
            writes = tuple(
                Write(
                    relation_name(table),
                    "truncate",
                    only="inh" not in table,
                    cascade=cascade,
                    restarts="restart_seqs" in node,
                )
                for table in (item["RangeVar"] for item in node["relations"])
            )
            return replace(_naming("truncate", Effect.SCHEMA, node), writes=writes, lock=EXCLUSIVE)
        case "VacuumStmt" | "ClusterStmt" | "ReindexStmt" | "AlterSystemStmt":
            return _maintenance(kind, node)
    return _schema(kind, node, folder)


def _naming(kind: str, effect: Effect, node: Node) -> Facts:
    """The facts of a statement that runs no query of its own."""
    found = walk(node)
    return Facts(
        kind,
        effect,
        tuple(found.tables),
        tuple(found.functions),
        settings=tuple(found.settings),
        hazards=frozenset(found.hazards),
        calls=frozenset(found.calls),
    )


def _query(kind: str, statement: Node, folder: Folder, columns: Columns | None = None) -> Facts:
    found = walk(statement)
    writes: list[Write] = []
    for write_kind, node in found.writes:
        writes += writes_of(write_kind, node, folder)
        if write_kind == "UpdateStmt" and node["relation"]["relname"] == "pg_settings":
            found.settings.append(setting_updated(node))
    return Facts(
        "create" if found.into else kind,
        Effect.SCHEMA if found.into else Effect.WRITE if found.writes else Effect.READ,
        tuple(found.tables),
        tuple(found.functions),
        tuple(writes),
        (created("table", found.into["rel"]),) if found.into else (),
        tuple(found.settings),
        locks_rows=found.locks_rows,
        plannable=True,
        hazards=frozenset(found.hazards),
        calls=frozenset(found.calls),
        contained=columns,
    )


def _copy(node: Node, folder: Folder) -> Facts:
    facts = _query("copy", node["query"], folder) if "query" in node else _naming("copy", Effect.READ, node)
    if "filename" in node or "is_program" in node:
        facts = replace(facts, hazards=facts.hazards | {"program" if node.get("is_program") else "server_file"})
    if node.get("is_from"):
        write = Write(relation_name(node["relation"]), "insert")
        return replace(facts, effect=Effect.WRITE, writes=(write,), copy_in="filename" not in node)
    return facts


def _explain(node: Node, folder: Folder) -> Facts:
    inner = classify(node["query"], folder)
    if enabled(options(node.get("options", [])), "analyze"):
        return replace(inner, explain_analyze=True)
    return Facts(
        "explain",
        Effect.READ,
        inner.tables,
        inner.functions,
        settings=inner.settings,  # the arguments of an EXECUTE are evaluated even so, and may have been inlined
        prepared=inner.prepared,
        hazards=inner.hazards,
        calls=inner.calls,
    )


def block_facts(block: Block, folder: Folder) -> Facts:
    inner = [classify(statement, folder) for statement in block.statements]
    hazards = block.hazards.union(*(facts.hazards for facts in inner))
    if any(facts.prepared or facts.kind == "discard" for facts in inner):
        hazards.add("prepares")
    settings = [setting for facts in inner for setting in facts.settings]
    if any(facts.control and facts.control.read_only is False for facts in inner):
        settings.append(Setting("transaction_read_only", "off", "set", local=True))
    for statement in block.statements:  # nothing tracks what a block prepares, so its body counts now
        if "PrepareStmt" in statement:
            settings += classify(statement["PrepareStmt"]["query"], folder).settings
    return Facts(
        "do",
        Effect.CODE,
        tuple(dict.fromkeys(table for facts in inner for table in facts.tables)),
        tuple(dict.fromkeys(function for facts in inner for function in facts.functions)),
        settings=tuple(settings),
        hazards=frozenset(hazards),
        calls=frozenset(call for facts in inner for call in facts.calls),
        block=BlockFacts(
            tuple(dict.fromkeys(write.table for facts in inner for write in facts.writes)),
            block.reads_detail,
            any("ConstraintsSetStmt" in statement for statement in block.statements),
        ),
        may_scan=any(facts.may_scan for facts in inner),
    )


def _maintenance(kind: str, node: Node) -> Facts:
    if kind == "AlterSystemStmt":
        return Facts(
            "alter_system", Effect.MAINTENANCE, settings=settings_of(node["setstmt"], stored=True), alone="must"
        )
    given = options(node.get("options") or node.get("params", []))
    if kind != "VacuumStmt":
        facts = _naming(kind.removesuffix("Stmt").lower(), Effect.MAINTENANCE, node)
        if node.get("kind") == "REINDEX_OBJECT_SCHEMA":
            facts = replace(facts, schema=node["name"])
        concurrently = enabled(given, "concurrently")
        lock = EXCLUSIVE if kind == "ClusterStmt" else GENTLE if concurrently else SHARE
        facts = replace(facts, lock=lock, concurrently=concurrently)
        return replace(facts, alone="may" if "relation" in node and not concurrently else "must")
    if not node.get("is_vacuumcmd"):
        return replace(_naming("analyze", Effect.SESSION, node), lock=GENTLE)
    hazards = frozenset(name for name in ("freeze", "full") if enabled(given, name))
    lock = EXCLUSIVE if "full" in hazards else GENTLE
    return replace(_naming("vacuum", Effect.MAINTENANCE, node), alone="must", hazards=hazards, lock=lock)


def _schema(kind: str, node: Node, folder: Folder) -> Facts:
    alterations = tuple(alterations_of(kind, node))
    facts = _naming(verb(kind, node), Effect.SCHEMA, node)
    if kind == "CreateTableAsStmt":
        query = classify(node["query"], folder)
        facts = replace(facts, writes=query.writes, settings=query.settings, prepared=query.prepared)
        facts = replace(facts, locks_rows=query.locks_rows, plannable=True)
    elif kind in _STORES_SETTINGS:
        clauses = [fields for key, fields in descend(node) if key in ("setstmt", "VariableSetStmt")]
        stored = tuple(setting for clause in clauses for setting in settings_of(clause, stored=True))
        facts = replace(facts, settings=facts.settings + stored)
    changed = [alteration.relation for alteration in alterations if alteration.relation]
    tables = tuple(dict.fromkeys([*changed, *facts.tables]))
    return replace(
        facts,
        tables=tables,
        alterations=alterations,
        alone=runs_alone(kind, node),
        lock=strongest(alteration.lock for alteration in alterations),
        concurrently=is_concurrent(kind, node),
        not_valid=adds_not_valid(node),
        may_scan=any(scans_in(kind, node)),
    )
