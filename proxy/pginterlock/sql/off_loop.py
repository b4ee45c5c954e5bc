"""Reading a statement again takes time in proportion to its length, which other clients must not wait for."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

INLINE_CHARACTERS = 4096
# Only one, because each busy thread takes its share of the interpreter from the event loop.
_THREAD = ThreadPoolExecutor(1, "sql")


async def off_loop(characters: int, function: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Calls a function that reads so much SQL, in a thread unless it is little. It must change nothing shared."""
    if characters <= INLINE_CHARACTERS:
        return function(*arguments, **options)
    return await asyncio.wrap_future(_THREAD.submit(function, *arguments, **options))
