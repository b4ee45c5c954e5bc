"""Parses large text in other processes, because the parser and the JSON reader both hold the interpreter lock."""

import asyncio
import contextlib
import multiprocessing
import os
import resource
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from pginterlock.sql.parser import TooLarge
from pginterlock.sql.parser_memory import Allowance, allowance, available_memory

T = TypeVar("T")

_workers = 1


def share_memory_among(workers: int) -> None:
    """Says how many workers have a pool of their own. It is called before they are forked."""
    global _workers
    _workers = workers


class Parsers:
    """Each statement has a process to itself, so one that exhausts its process fails alone."""

    def __init__(self, allowed: Allowance | None = None) -> None:
        allowed = allowed or allowance(available_memory(), _workers)
        self._all = [_Parser(allowed.memory) for _ in range(allowed.processes)]
        # Last in, first out: a second process starts only when two statements overlap.
        self._idle: asyncio.LifoQueue[_Parser] = asyncio.LifoQueue()
        for parser in self._all:
            self._idle.put_nowait(parser)

    async def run(self, work: Callable[[], T]) -> T:
        parser = await self._idle.get()
        try:
            return await parser.run(work)
        finally:
            self._idle.put_nowait(parser)

    def close(self) -> None:
        for parser in self._all:
            parser.close()


class _Parser:
    """One process, started when it is needed."""

    def __init__(self, memory: int) -> None:
        self._memory = memory
        self._process: ProcessPoolExecutor | None = None

    async def run(self, work: Callable[[], T]) -> T:
        if self._process:
            # A used process may have been killed while idle, or be exhausted by text whose client has left.
            # So only a failure in a new process is this statement's own.
            with contextlib.suppress(TooLarge):
                return await self._ask(self._process, work)
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _confine, (self._memory,))
        return await self._ask(self._process, work)

    async def _ask(self, process: ProcessPoolExecutor, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(process, work)
        except (BrokenProcessPool, MemoryError, TooLarge):
            self.close()
            raise TooLarge from None

    def close(self) -> None:
        if self._process:
            self._process.shutdown(wait=False, cancel_futures=True)
            self._process = None


def _confine(memory: int) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # A parser that runs out of memory may crash, or print its allocations among the proxy's log lines.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    with contextlib.suppress(ValueError, OSError):  # a lower limit is already in force
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))


def _end_with_parent() -> None:
    """A parser would otherwise outlive a proxy that was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
