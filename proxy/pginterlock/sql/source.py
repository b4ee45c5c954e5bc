"""A statement's text beside its tokens and its tree, for cutting pieces out of it exactly as they were written."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate

from pginterlock.sql.facts import SqlError
from pginterlock.sql.parser import Node, parse, scan

LITERALS = frozenset({"SCONST", "USCONST", "BCONST", "XCONST", "ICONST", "FCONST"})


class Text:
    """Indexes count tokens. A range leaves out its end."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.statements: list[Node] = [raw["stmt"] for raw in parse(text)]
        self.tokens = scan(text)
        self.characters_cut = 0  # in all, so that a caller can bound its work
        self._byte_starts = [token.start for token in self.tokens]
        if not text.isascii():
            gaps = zip([0, *self._byte_starts], self._byte_starts, strict=False)
            self._byte_starts = list(accumulate(len(text[start:end].encode()) for start, end in gaps))

    @property
    def statement(self) -> Node:
        if len(self.statements) != 1:
            raise SqlError(f"expected one statement, found {len(self.statements)}")
        return self.statements[0]

    def index(self, node: Node) -> int:
        """The token at a node's location."""
        return bisect_left(self._byte_starts, node.get("location", 0))

    def kind(self, index: int) -> str:
        return self.tokens[index].kind if 0 <= index < len(self.tokens) else ""

    def level(self, start: int) -> Iterator[int]:
        """The tokens from here that no bracket encloses. The last is what ends the level: `)`, `;` or the end."""
        depth = 0
        for index in range(start, len(self.tokens)):
            kind = self.tokens[index].kind
            if depth == 0:
                yield index
                if kind in (")", "]", ";"):
                    return
            depth += (kind in ("(", "[")) - (kind in (")", "]"))
        yield len(self.tokens)

    def find(self, start: int, kinds: Collection[str] = ()) -> int:
        """The next of these tokens on this level, or else the level's end."""
        for index in self.level(start):
            # After a dot or AS a keyword is a name, and IS DISTINCT FROM starts no clause.
            kind = self.kind(index)
            if kind in kinds and (len(kind) == 1 or self.kind(index - 1) not in (".", "AS", "DISTINCT")):
                break
        return index

    def items(self, start: int, end: int) -> list[tuple[int, int]]:
        """The ranges between commas."""
        ranges = []
        while start < end:
            comma = min(self.find(start, (",",)), end)
            ranges.append((start, comma))
            start = comma + 1
        return ranges

    def cut(self, start: int, end: int) -> str:
        piece = self.text[self.tokens[start].start : self.tokens[end - 1].end] if start < end else ""
        self.characters_cut += len(piece)
        return piece

    def replaced(self, edits: Iterable[tuple[int, int, str]]) -> str:
        """The text with each range of tokens replaced. An edit inside an earlier one is dropped."""
        pieces, done = [], 0
        for start, end, new in sorted(edits):
            if self.tokens[start].start >= done:
                pieces += [self.text[done : self.tokens[start].start], new]
                done = self.tokens[end - 1].end
        return "".join([*pieces, self.text[done:]])
