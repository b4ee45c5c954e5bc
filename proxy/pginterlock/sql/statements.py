"""Text to statements, each with its facts."""

from pginterlock.sql.classify import classify
from pginterlock.sql.facts import Facts, SqlError, Statement
from pginterlock.sql.folding import Folder
from pginterlock.sql.parser import parse, scan
from pginterlock.sql.source import Text
from pginterlock.sql.tree import descend
from pginterlock.sql.walk import walk

_SPACE = " \t\n\r\f\v"
# The rules go through each of a statement's facts on the event loop, wherever it was parsed.
_MAX_OF_A_KIND = 5_000
_MAX_INLINED = 1_000_000  # characters that repeating an EXECUTE's arguments may add


class TooManyStatements(Exception):
    def __init__(self, count: int) -> None:
        super().__init__(count)
        self.count = count


def analyze(text: str, *, hurried: bool = False, most: int | None = None) -> list[Statement]:
    """Raises SqlError, or TooManyStatements past `most`. Text with only comments and semicolons has no statements."""
    raws = parse(text, hurried=hurried)
    if most is not None and len(raws) > most:
        raise TooManyStatements(len(raws))
    data = None if text.isascii() else text.encode()
    statements, folder = [], Folder()
    done = byte = 0  # the end of the last statement, in characters and in bytes
    for raw in raws:
        first = raw.get("stmt_location", 0)
        last = first + raw["stmt_len"] if "stmt_len" in raw else None
        start, end = first, last
        if data is not None:
            start = done + len(data[byte:first].decode())
            end = None if last is None else start + len(data[first:last].decode())
        if start > done:
            start = done + _comments_start(text[done:start])
        statements.append(Statement(text[start:end].rstrip(_SPACE), start, _limited(classify(raw["stmt"], folder))))
        done, byte = end or 0, last or 0
    return statements


def _limited(facts: Facts) -> Facts:
    kinds = {
        "tables": facts.tables,
        "functions": facts.functions,
        "writes": facts.writes,
        "changes to the schema": facts.alterations,
        "settings": facts.settings,
    }
    for kind, found in kinds.items():
        if len(found) > _MAX_OF_A_KIND:
            message = f"the statement has {len(found):,} {kind}, and the limit is {_MAX_OF_A_KIND:,}."
            raise SqlError(f"{message} Send it as several statements, in one transaction.", sqlstate="54001")
    return facts


def _comments_start(gap: str) -> int:
    """Where, in the text between two statements, the second one's comments begin."""
    rest = gap.lstrip(_SPACE + ";")
    if ";" in rest and (ends := [token.end for token in scan(gap)]):
        rest = gap[ends[-1] :].lstrip(_SPACE)
    return len(gap) - len(rest)


def prepared_body(text: str) -> tuple[str, tuple[str, ...]]:
    """The statement that a PREPARE holds, and its parameters' types as SQL."""
    source = Text(text)
    if "PrepareStmt" not in source.statement:
        raise SqlError("expected a PREPARE statement")
    start = source.find(0, ("PREPARE",)) + 2
    keyword = source.find(start, ("AS",))
    types = tuple(source.cut(*item) for item in source.items(start + 1, keyword - 1))
    return source.cut(keyword + 1, source.find(keyword)), types


def inline_execute(execute_text: str, prepare_text: str) -> str:
    """The EXECUTE with the prepared statement in its place, and its arguments in place of the parameters."""
    body_text, types = prepared_body(prepare_text)
    source, body = Text(execute_text), Text(body_text)
    execute = next((node for kind, node in descend(source.statement) if kind == "ExecuteStmt"), None)
    if execute is None:
        raise SqlError("expected an EXECUTE statement")
    level = list(source.level(0))
    # A table or a prepared statement may itself be called "execute".
    after = 0 if "CreateTableAsStmt" not in dict(descend(source.statement)) else source.find(0, ("AS",))
    start = next(index for index in level if index >= after and source.kind(index) == "EXECUTE")
    end, arguments = start + 2, []
    if source.kind(end) == "(":
        close = source.find(end + 1)
        end, arguments = close + 1, [source.cut(*item) for item in source.items(end + 1, close)]
    edits, unused = [], dict(enumerate(execute.get("params", []), 1))
    room = _MAX_INLINED + len(execute_text) + len(prepare_text)
    for kind, parameter in descend(body.statement):
        if kind == "ParamRef":
            number, index = parameter.get("number", 0), body.index(parameter)
            if not 0 < number <= len(arguments):
                raise SqlError(f"wrong number of parameters for prepared statement: ${number} has no value")
            value = arguments[number - 1]
            unused.pop(number, None)
            cast = f"(CAST({value} AS {types[number - 1]}))" if number <= len(types) else f"({value})"
            edits.append((index, index + 1, cast))
            if (room := room - len(cast)) < 0:
                raise SqlError("its arguments are too long to repeat at each use. Bind them instead.", sqlstate="54001")
    if walk(list(unused.values())).functions:  # Postgres would make the call, and the new text would not show it
        raise SqlError("an argument that the prepared statement does not use calls a function", sqlstate="0A000")
    return source.replaced([(start, end, body.replaced(edits))])
