"""Lets a socket's callback resume the coroutine that waits for it, on the spot.

A future would resume it one turn of the event loop later, and a small write waits four times or more. The coroutine
still belongs to a task, which takes over whenever it awaits anything else, and through which it can be cancelled.
"""

import asyncio
import types
from asyncio.tasks import _enter_task, _leave_task
from collections.abc import Callable, Coroutine, Generator, Iterable
from typing import Any

_PARKED, _ENDED = object(), object()
_PARK = (_PARKED,)


class Stepper:
    """For one coroutine at a time. It may be resumed for no reason, so it must park in a loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Task[None] | None = None  # set while `run` drives a coroutine
        self._coroutine: Coroutine[Any, None, None]
        self._awaited: Any = None  # what the coroutine last yielded
        self._end: BaseException = StopIteration()
        self._sleep: asyncio.Future[None] | None = None  # what the task waits for while the coroutine is parked

    def park(self) -> Iterable[Any]:
        """`yield from` this to wait for `resume` or `wake`. Outside `run`, that is a wait for an ordinary future."""
        return _PARK if self._task else self._slept()

    def wake(self) -> None:
        """Resume the coroutine at the event loop's next turn. Safe to call from anywhere."""
        if self._sleep and not self._sleep.done():
            self._sleep.set_result(None)

    def resume(self) -> None:
        """Run the coroutine now, until it next waits. Call it last in a callback."""
        task, sleep = self._task, self._sleep
        if task is None or sleep is None or sleep.done():
            self.wake()
            return
        try:
            _enter_task(self._loop, task)  # so that asyncio.timeout and its kin find their task
        except RuntimeError:  # a transport has called back from within some task
            self.wake()
            return
        self._step()
        _leave_task(self._loop, task)
        if self._awaited is not _PARKED:
            self.wake()

    async def run(self, work: Callable[[], Coroutine[Any, None, None]]) -> None:
        self._task, self._coroutine = asyncio.current_task(), work()
        self._step()
        while (awaited := self._awaited) is not _ENDED:
            try:
                await (self._slept() if awaited is _PARKED else awaited or asyncio.sleep(0))
            except BaseException as error:
                self._step(error)
            else:
                if self._awaited is awaited:  # otherwise `resume` has left the task something new to wait for
                    self._step()
        self._task = None
        if not isinstance(self._end, StopIteration):
            raise self._end

    @types.coroutine
    def _slept(self) -> Generator[Any, None, None]:
        self._sleep = self._loop.create_future()
        try:
            yield from self._sleep
        finally:
            self._sleep = None

    def _step(self, error: BaseException | None = None) -> None:
        if self._awaited is _ENDED:
            return
        try:
            self._awaited = awaited = self._coroutine.throw(error) if error else self._coroutine.send(None)
        except BaseException as end:
            self._awaited, self._end = _ENDED, end
        else:
            if awaited is not _PARKED and awaited is not None:
                awaited._asyncio_future_blocking = False  # as a task does with each future that it is handed
