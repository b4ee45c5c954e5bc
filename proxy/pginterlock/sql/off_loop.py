"""Reading a statement again takes time in proportion to its length, which other clients must not wait for."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from pginterlock.sql.parser import LARGE_TEXT

P = ParamSpec("P")
T = TypeVar("T")

INLINE_CHARACTERS = 4096
_EACH_CALL = 64  # characters that take as long to read as the shortest statement does
# No more than two, because each busy thread takes its share of the interpreter from the event loop.
# A whole transaction can keep its thread for many seconds, so a statement of the usual size has another.
_USUAL, _LARGE = ThreadPoolExecutor(1, "sql"), ThreadPoolExecutor(1, "large-sql")

_read_inline = 0  # since this module last let others have their turn


async def off_loop(characters: int, function: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Calls a function that reads so much SQL, in a thread unless it is little. It must change nothing shared.

    Many little ones add up, so any call may first let other clients have their turn.
    """
    global _read_inline
    if characters > INLINE_CHARACTERS:
        thread = _LARGE if characters > LARGE_TEXT else _USUAL
        return await asyncio.wrap_future(thread.submit(function, *arguments, **options))
    _read_inline += characters + _EACH_CALL
    if _read_inline > INLINE_CHARACTERS:
        _read_inline = 0
        await asyncio.sleep(0)
    return function(*arguments, **options)
