"""Keeps a second `serve` off a state folder. Each would keep a budget of its own, and depose the other's recorder."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pginterlock.server.listener import StartError
from pginterlock.store import engines

FILE_NAME = "serve.lock"
WAIT_SECONDS = 4.0  # the workers of a killed supervisor take up to 2 s to save their entries and exit


@contextmanager
def sole_server(state: str) -> Iterator[None]:
    """Raises StartError. A Postgres store is made to be shared, so it takes no lock.

    Forked workers inherit the lock, and the kernel frees it when the last of them ends, however that happens.
    """
    with ExitStack() as held:
        if not engines.is_dsn(state):
            folder = Path(state).expanduser().absolute()
            try:
                engines.make_private_folder(folder)
                descriptor = os.open(folder / FILE_NAME, os.O_RDWR | os.O_CREAT, 0o600)
                held.callback(os.close, descriptor)
                _lock(descriptor, folder)
            except OSError as error:
                raise StartError(f"cannot open the store in {folder}: {error.strerror}") from None
        yield


def _lock(descriptor: int, folder: Path) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise StartError(
                    f"another `interlock serve` is using the state folder {folder}. Stop it, or choose another folder "
                    "with --state. For more processes use --workers, and for replicas give --state a Postgres DSN"
                ) from None
            time.sleep(0.05)
