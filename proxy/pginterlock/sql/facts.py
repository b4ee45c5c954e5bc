"""What the text of a statement says. Frozen and hashable, so that verdicts can be cached by it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple


class Name(NamedTuple):
    """A relation or function as written, with case folded and quotes removed."""

    schema: str | None
    name: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name


class Effect(StrEnum):
    """What a statement needs from the proxy, whatever the rules say about it."""

    READ = "read"  # SELECT, SHOW, FETCH, DECLARE, COPY TO, EXPLAIN without ANALYZE
    SESSION = "session"  # SET, RESET, DISCARD, PREPARE, EXECUTE, DEALLOCATE, LISTEN, NOTIFY, CLOSE, LOCK, ANALYZE
    CONTROL = "control"  # see Control
    WRITE = "write"  # INSERT, UPDATE, DELETE, MERGE, COPY FROM, wherever they nest
    SCHEMA = "schema"  # DDL, TRUNCATE, SELECT INTO, GRANT, and whatever is not recognised
    CODE = "code"  # DO, CALL
    MAINTENANCE = "maintenance"  # VACUUM, CLUSTER, REINDEX, CHECKPOINT, ALTER SYSTEM, LOAD


@dataclass(frozen=True, slots=True)
class Write:
    """One table that the statement names as a target. MERGE and ON CONFLICT give one Write per operation."""

    table: Name
    operation: Literal["insert", "update", "delete", "truncate"]
    has_where: bool = True  # False only for an UPDATE or DELETE that has none
    always_true: bool = False
    # The target's columns that the WHERE's top-level ANDs compare with =, IN or = ANY.
    equality_columns: frozenset[str] = frozenset()
    # Those of them that equal a constant or a parameter, or one in a list, each with its number of values.
    # On a unique key, that bounds the rows that match.
    pinned_columns: frozenset[tuple[str, int]] = frozenset()
    set_columns: frozenset[str] = frozenset()
    values_rows: int | None = None  # rows of a plain INSERT ... VALUES with no subquery or set-returning call
    touch_only: bool = False  # an UPDATE that sets nothing but timestamps to now
    only: bool = False  # ONLY: children are left alone
    cascade: bool = False  # TRUNCATE ... CASCADE
    restarts: bool = False  # TRUNCATE ... RESTART IDENTITY


@dataclass(frozen=True, slots=True)
class Control:
    action: Literal[
        "begin",
        "commit",
        "rollback",
        "savepoint",
        "release",
        "rollback_to",
        "set_transaction",
        "prepare_transaction",
        "finish_prepared",
    ]
    chain: bool = False
    savepoint: str | None = None
    read_only: bool | None = None  # the last READ ONLY or READ WRITE given


@dataclass(frozen=True, slots=True)
class Setting:
    """A change of a run-time setting.

    SET SESSION CHARACTERISTICS appears as `default_transaction_*` with `via="characteristics"`; SET ROLE, SET SESSION
    AUTHORIZATION, SET NAMES and SET SCHEMA under the settings that they change; UPDATE pg_settings as `set_config`.
    """

    name: str | None  # lower case; "*" for RESET ALL and DISCARD ALL; None when it is computed
    value: str | None  # None for a reset, NULL or a computed value
    via: Literal["set", "reset", "set_config", "characteristics", "stored"]  # stored: ALTER ROLE ... SET and its kin
    local: bool = False


@dataclass(frozen=True, slots=True)
class Alteration:
    """One thing that DDL does: an ALTER TABLE subcommand, or one object created, dropped or renamed."""

    action: str  # "create", "drop", "rename", "add_column", "drop_column", "alter_type", "set_not_null", ...
    object: str  # "table", "index", "view", "function", "schema", "role", ...
    relation: Name | None = None  # the relation that is changed, or for CREATE the one that is made
    column: str | None = None
    type: str | None = None  # SQL for the column's new type, such as `pg_catalog.varchar(40)`
    using: bool = False  # a USING clause that is more than the column itself
    default_functions: tuple[Name, ...] = ()  # called by a new column's default
    # What the text alone shows. "unsure" is settled against the catalog, and is harmless without one.
    harm: Literal["none", "unsure", "loses_data", "rewrites", "renames", "weakens", "code", "privileges", "other"] = (
        "none"
    )
    lock: str | None = None  # the table lock that it takes, as pg_locks spells it
    temporary: bool = False
    cascade: bool = False
    absent: bool = False  # harmless only because the catalog has no such relation
    name: str | None = None  # of a schema, database or other object whose name has one part
    # The rest is settled against the database.
    own: bool = False  # harmless only because the relation is the agent's own, and new
    schema: str | None = None  # in which a function is made
    vetoed: bool = False  # no workspace covers it: what is in no schema, or a function whose body does not pass


@dataclass(frozen=True, slots=True)
class Prepared:
    """PREPARE, EXECUTE (also under EXPLAIN or CREATE TABLE AS), DEALLOCATE or DISCARD ALL."""

    action: Literal["prepare", "execute", "deallocate"]
    name: str | None  # None: all of them


@dataclass(frozen=True, slots=True)
class BlockFacts:
    """What only a block of code has."""

    targets: tuple[Name, ...] = ()  # the tables that its statements write to
    reads_detail: bool = False  # a handler reads PG_EXCEPTION_DETAIL, which can quote a whole row
    sets_constraints: bool = False  # so it can catch an error about a row that was written before it


class Columns(NamedTuple):
    """Those of its one table that a statement names. `t.name` calls a function unless the table has such a column."""

    named: frozenset[str]
    computed: frozenset[str]  # it does more than return them, or set them to a string, NULL or DEFAULT: a cast may run


@dataclass(frozen=True, slots=True)
class Facts:
    """EXPLAIN ANALYZE has the facts of its inner statement. A DO block has the tables, functions, settings and
    hazards of the statements in its body, but no `writes` or `alterations`: Measure judges what it really does.
    """

    kind: str  # "select", "insert", "update", "delete", "merge", "copy", "create", "alter", "drop", "do", ...
    effect: Effect
    tables: tuple[Name, ...] = ()  # every relation named, without CTE names
    functions: tuple[Name, ...] = ()
    writes: tuple[Write, ...] = ()
    alterations: tuple[Alteration, ...] = ()
    settings: tuple[Setting, ...] = ()
    control: Control | None = None
    prepared: Prepared | None = None
    shows: str | None = None  # the setting that SHOW names, in lower case
    # "must": Postgres refuses it inside a transaction block. "may": it does for some objects, as with REINDEX TABLE.
    alone: Literal["must", "may"] | None = None
    copy_in: bool = False  # COPY ... FROM STDIN
    locks_rows: bool = False  # FOR UPDATE and its kin
    explain_analyze: bool = False
    plannable: bool = False  # EXPLAIN accepts it, or the statement that it wraps
    # Patterns that only the tree shows: "server_file", "program", "dynamic_sql", "foreign_language",
    # "multixact_age", "freeze", "full", "prepares".
    hazards: frozenset[str] = frozenset()
    calls: frozenset[tuple[Name, int]] = frozenset()  # each of `functions`, with each number of arguments it is given
    block: BlockFacts = BlockFacts()
    schema: str | None = None  # that REINDEX SCHEMA names
    lock: str | None = None  # the strongest that DDL, maintenance or LOCK takes on a table that it names
    concurrently: bool = False
    not_valid: bool = False  # it adds constraints, and each is NOT VALID
    may_scan: bool = False  # it, or a statement in its block, has a part that `sql.scans` lists
    contained: Columns | None = None  # None unless `sql.contained` passes it


@dataclass(frozen=True, slots=True)
class Statement:
    text: str  # exactly as written, with its leading comments and without its semicolon
    offset: int  # characters before it in the text that it came from
    facts: Facts


class SqlError(Exception):
    """Text that cannot be judged: 42601 for syntax, class 54 for a limit."""

    def __init__(self, message: str, position: int | None = None, sqlstate: str = "42601") -> None:
        super().__init__(message, position, sqlstate)
        self.message = message
        self.position = position  # 1-based, in characters, as Postgres counts
        self.sqlstate = sqlstate

    def __str__(self) -> str:
        return self.message
