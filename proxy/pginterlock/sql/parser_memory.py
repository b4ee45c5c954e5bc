"""How much memory the parser processes may take. A parse tree needs nearly 1 kB a value, so text size is no bound."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

MIB = 1024**2
_WORKER = 160 * MIB  # a worker at rest
_LEAST = 192 * MIB  # of address space, of which an idle parser has reserved more than half
_MOST = 4096 * MIB


class Allowance(NamedTuple):
    """What one worker's pool may have."""

    processes: int
    memory: int  # bytes, for each process


def allowance(memory: int, workers: int) -> Allowance:
    """A quarter of the memory is left for connections, their statements and the recorder."""
    share = memory * 3 // 4 // workers - _WORKER
    processes = 2 if share >= 2 * _LEAST else 1
    return Allowance(processes, min(max(share // processes, _LEAST), _MOST))


def available_memory(root: Path = Path("/")) -> int:
    """In bytes: the machine's memory, or the lowest limit of a cgroup that holds this process."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _limit_files(root):
        with suppress(OSError, ValueError):  # no such file, or "max"
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files(root: Path) -> Iterator[Path]:
    """Those of each group and its ancestors. A container may see its own group as the top one."""
    try:
        lines = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or "memory" in controllers.split(","):
            name = "memory.limit_in_bytes" if controllers else "memory.max"  # cgroup v1, or v2
            group = PurePosixPath(path.lstrip("/"))
            for each in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / each / name
