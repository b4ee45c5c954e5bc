"""Checks an export line by line, in constant memory for each chain. It needs no store and no private key."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

import orjson

from pginterlock.record.checkpoint import PRUNED, Checkpoint

FORMAT = "pginterlock record"
FIRST_HASH = "0" * 64
_COLUMNS = ("chain", "at", "kind", "agent", "id")


class NotAnExport(Exception):
    pass


@dataclass(slots=True)
class Fault:
    chain: str | None
    seq: int | None
    problem: str  # "altered", "missing", "reordered", "unsigned", "forged", "cut off" or "unreadable"
    detail: str

    def __str__(self) -> str:
        place = f"entry {self.seq} of chain {self.chain}" if self.chain else "the export"
        return f"{place} is {self.problem}: {self.detail}"


@dataclass(slots=True)
class _Chain:
    seq: int = 0
    hash: str = FIRST_HASH
    signed: int = 0
    fault: Fault | None = None  # the first: nothing after it can be judged


@dataclass(slots=True)
class Report:
    entries: int = 0
    chains: int = 0
    pruned: int = 0
    keys: set[str] = field(default_factory=set)  # those that signed
    trust: str = "given"  # where the list of genuine keys came from: "given", "export" or "none"
    faults: list[Fault] = field(default_factory=list)


def link(previous: str, entry: bytes) -> str:
    return sha256(previous.encode() + entry).hexdigest()


def read_checkpoint(line: dict[str, Any]) -> Checkpoint:
    found = Checkpoint(*(line[name] for name in Checkpoint._fields))
    if not (isinstance(found.chain, str) and isinstance(found.seq, int)):
        raise TypeError
    return found


class Verifier:
    """`witnesses` are checkpoints saved earlier: the record must still hold what they vouch for."""

    def __init__(self, trusted: frozenset[str] | None, witnesses: Iterable[Checkpoint] = ()) -> None:
        self.report = Report()
        self._trusted = trusted
        self._chains: dict[str, _Chain] = {}
        self._witnesses: dict[tuple[str, int], list[Checkpoint]] = {}
        for each in witnesses:
            if each not in (alike := self._witnesses.setdefault((each.chain, each.seq), [])):
                alike.append(each)
        self._lines = 0
        self._ended = False
        self._images_before = 0
        self._lacks_images: tuple[int, Fault] | None = None  # the newest such entry: older ones may have been pruned

    def feed(self, text: str | bytes) -> None:
        if not text.strip():
            return
        self._lines += 1
        try:
            line = orjson.loads(text)
            if self._lines == 1:
                self._header(line)
            elif line["type"] == "end":
                self._ended = True
            elif line["type"] == "entry":
                self._entry(self._chains.setdefault(line["chain"], _Chain()), line)
            else:
                self._checkpoint(self._chains.setdefault(line["chain"], _Chain()), read_checkpoint(line))
        except (ValueError, KeyError, TypeError, AttributeError):
            if self._lines == 1:
                raise NotAnExport("it does not begin as the output of `interlock log --export` does") from None
            if not self.report.faults:
                self.report.faults.append(Fault(None, None, "unreadable", f"line {self._lines} is malformed"))

    def _header(self, line: dict[str, Any]) -> None:
        if line["format"] != FORMAT:
            raise ValueError
        if line["v"] != 1:
            raise NotAnExport("it was written by a newer pginterlock")
        if self._trusted is None:
            self._trusted = frozenset(line["keys"]) if line["keys"] else None
            self.report.trust = "export" if self._trusted else "none"

    def _entry(self, chain: _Chain, line: dict[str, Any]) -> None:
        self.report.entries += 1
        name, seq, expected = line["chain"], line["seq"], chain.seq + 1
        if chain.fault:
            if chain.fault.problem == "missing" and seq == chain.fault.seq:
                chain.fault = Fault(name, seq, "reordered", "it comes after a later entry")
            return
        try:
            entry = orjson.loads(line["entry"])
            claimed = entry["seq"]
        except (ValueError, KeyError, TypeError):
            entry, claimed = {}, seq
        if isinstance(seq, int) and seq > expected:
            chain.fault = Fault(name, expected, "missing", f"the next one found is {seq}")
        elif seq != expected or claimed != expected:
            chain.fault = Fault(name, expected, "reordered", f"entry {claimed} stands in its place")
        elif not entry or link(chain.hash, line["entry"].encode()) != line["hash"]:
            chain.fault = Fault(name, seq, "altered", "its content does not match its hash")
        elif column := _altered_column(line, entry):
            chain.fault = Fault(name, seq, "altered", f"its `{column}` column differs from its content")
        else:
            chain.seq, chain.hash = seq, line["hash"]
            if any(witness.hash != chain.hash for witness in self._witnesses.get((name, seq), ())):
                chain.fault = Fault(name, seq, "altered", "it, or one before it, differs from the saved checkpoint")
            self._images(chain, line, entry)

    def _images(self, chain: _Chain, line: dict[str, Any], entry: dict[str, Any]) -> None:
        body = entry["body"]
        if entry["kind"] == "prune":
            self._images_before = max(self._images_before, body["images_before"])
        elif entry["kind"] == "images" and (stored := line.get("digests")) is not None:
            vouched = {str(number): digest for number, (_, digest) in enumerate(body["chunks"])}
            subject = f"the row images of transaction {entry['id']}"
            if stored.items() - vouched.items():
                chain.fault = Fault(line["chain"], line["seq"], "altered", f"{subject} do not match their digest")
            elif stored != vouched and (not self._lacks_images or body["stored"] > self._lacks_images[0]):
                fault = Fault(line["chain"], line["seq"], "altered", f"{subject} are gone, and were not pruned")
                self._lacks_images = body["stored"], fault

    def _checkpoint(self, chain: _Chain, mark: Checkpoint) -> None:
        if chain.fault:
            return
        first = chain.signed + 1
        if fault := mark.fault(self._trusted):
            chain.fault = Fault(mark.chain, first, "forged", f"the checkpoint at entry {mark.seq} {fault}")
        elif mark.kind == PRUNED:
            if mark.seq > chain.seq:
                self.report.pruned += mark.seq - chain.seq
                chain.seq, chain.hash, chain.signed = mark.seq, mark.hash, mark.seq
        elif mark.seq > chain.seq:
            chain.fault = Fault(mark.chain, chain.seq + 1, "missing", f"a checkpoint shows {mark.seq} entries")
        elif mark.seq == chain.seq and mark.hash != chain.hash:
            detail = f"it, or one up to {mark.seq}, was rewritten with new hashes: the signed checkpoint differs"
            chain.fault = Fault(mark.chain, first, "altered", detail)
        elif mark.seq == chain.seq:
            chain.signed = mark.seq
        self.report.keys.add(mark.key)

    def finish(self) -> Report:
        if not self._lines:
            raise NotAnExport("it is empty")
        for witness in (each for alike in self._witnesses.values() for each in alike):
            chain = self._chains.setdefault(witness.chain, _Chain())
            if chain.fault:
                continue
            if fault := witness.fault(self._trusted):
                chain.fault = Fault(witness.chain, witness.seq, "forged", f"the saved checkpoint {fault}")
            elif witness.seq > chain.seq:
                detail = f"a saved checkpoint shows {witness.seq} entries"
                chain.fault = Fault(witness.chain, chain.seq + 1, "cut off", detail)
        for name, chain in self._chains.items():
            if not chain.fault and chain.signed < chain.seq:
                chain.fault = Fault(name, chain.signed + 1, "unsigned", "no checkpoint covers it")
        self.report.chains = len(self._chains)
        self.report.faults += [chain.fault for chain in self._chains.values() if chain.fault]
        if self._lacks_images and self._lacks_images[0] >= self._images_before:
            self.report.faults.append(self._lacks_images[1])
        if not self._ended:
            self.report.faults.append(Fault(None, None, "cut off", "its last line is missing"))
        return self.report


def _altered_column(line: dict[str, Any], entry: dict[str, Any]) -> str | None:
    if line["tables"] != orjson.dumps(entry.get("tables")).decode():
        return "tables"
    return next((name for name in _COLUMNS if line[name] != entry.get(name)), None)
