"""Parses large text in other processes, because the parser and the JSON reader both hold the interpreter lock."""

import asyncio
import contextlib
import multiprocessing
import os
import resource
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from pginterlock.sql.facts import SqlError, Statement
from pginterlock.sql.statements import analyze

PROCESSES = 2
# A parse tree takes nearly a kilobyte for each value, so the size of the text alone is no bound.
MEMORY_BYTES = 4 * 1024**3


class Parsers:
    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    async def analyze(self, text: str) -> list[Statement]:
        if self._pool is None:
            self._pool = ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("spawn"), _confine)
        pool = self._pool
        try:
            return await asyncio.get_running_loop().run_in_executor(pool, analyze, text)
        except (BrokenProcessPool, MemoryError) as error:
            pool.shutdown(wait=False)
            if self._pool is pool:
                self._pool = None
            message = "the statement has too many values to parse. Send the data with COPY, or in smaller parts."
            raise SqlError(message, sqlstate="54001") from error

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)


def _confine() -> None:
    with contextlib.suppress(ValueError, OSError):  # a lower limit is already in force
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A parser would otherwise outlive a proxy that was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
