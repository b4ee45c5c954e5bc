"""Dangers that take more than one fact to see. Each becomes a word in `stmt.hazards`."""

import re
from collections.abc import Iterator

from pginterlock.sql.catalog import Catalog
from pginterlock.sql.facts import Effect, Facts, Name, Setting
from pginterlock.sql.setting_values import boolean

_LASTING = re.compile(
    r"""setval | pg_(terminate|cancel)_backend | pg_(reload_conf|rotate_logfile|promote|switch_wal|create_restore_point)
    | pg_(backup_start|backup_stop|wal_replay_pause|wal_replay_resume|log_standby_snapshot)
    | pg_(create|copy)_(physical|logical)_replication_slot | pg_drop_replication_slot | pg_replication_slot_advance
    | pg_sync_replication_slots | pg_logical_slot_get_(binary_)?changes
    | pg_replication_origin_(create|drop|advance|session_setup|session_reset|xact_setup|xact_reset)
    | pg_stat_reset\w* | pg_stat_statements_reset | pg_(restore|clear)_(relation|attribute)_stats
    | heap_force_(kill|freeze) | pg_truncate_visibility_map""",
    re.VERBOSE,
)
_OUTSIDE = re.compile(r"dblink\w*|lo_export|pg_file_(write|rename|unlink)|pg_logical_emit_message")


def hazards(facts: Facts, catalog: Catalog, functions: list[Name], written: list[Name]) -> Iterator[str]:
    yield from facts.hazards
    for setting in facts.settings:
        if _undermines_gates(setting, in_code=facts.effect is Effect.CODE):
            yield "gate_setting"
        if setting.name == "session_replication_role" and not _is_reset(setting) and _value(setting) != "origin":
            yield "triggers_off"
    if _computes_setting(facts, functions) and _may_write(facts, catalog):
        yield "computed_setting"
    if any(table.schema == "pg_catalog" and table.name != "pg_settings" for table in written):
        yield "catalog_write"
    if facts.control and facts.control.action in ("prepare_transaction", "finish_prepared"):
        yield facts.control.action
    if any(_LASTING.fullmatch(function.name) for function in functions):
        yield "lasting_function"


def is_irreversible(facts: Facts, functions: list[Name], found: set[str]) -> bool:
    return (
        facts.effect is Effect.MAINTENANCE
        or facts.alone == "must"
        or not found.isdisjoint(("lasting_function", "server_file", "program", "foreign_language", "finish_prepared"))
        or any(_OUTSIDE.fullmatch(function.name) for function in functions)
    )


def _value(setting: Setting) -> str:
    return (setting.value or "").strip().lower()


def _is_reset(setting: Setting) -> bool:
    # From set_config, no value may also mean a computed one.
    return setting.value is None and setting.via != "set_config"


def _undermines_gates(setting: Setting, *, in_code: bool) -> bool:
    on = boolean(_value(setting)) is True
    match setting.name:
        case "transaction_read_only":
            # A plain SET is the client's own choice of READ ONLY or READ WRITE, which the proxy follows.
            return setting.via != "set" or setting.value is None or (in_code and not on)
        case "default_transaction_read_only":
            # As a statement of its own this is how drivers end a read-only session. The proxy keeps that choice itself.
            return not on and (in_code or setting.via in ("set_config", "stored"))
        case "track_counts":
            return not on
        case "standard_conforming_strings":
            return not on and not _is_reset(setting)
    return (setting.name or "").startswith("interlock.")


def _computes_setting(facts: Facts, functions: list[Name]) -> bool:
    if any(setting.name is None for setting in facts.settings):
        return True
    # In a view, its arguments are out of sight.
    return not facts.settings and any(function.name == "set_config" for function in functions)


def _may_write(facts: Facts, catalog: Catalog) -> bool:
    if any(function.user_defined for function in catalog.functions.values()):
        return True
    if any(name.schema not in (None, "pg_catalog") for name in facts.functions if name not in catalog.functions):
        return True
    return facts.effect not in (Effect.READ, Effect.SESSION)
