"""A coroutine that callbacks resume behaves as it would in an ordinary task."""

import asyncio
import types

import pytest

from pginterlock.upstream.stepper import Stepper


@types.coroutine
def park(stepper):
    yield from stepper.park()


async def started(work):
    """A stepper whose coroutine has parked, and its task. `work` runs once it is resumed."""
    stepper = Stepper()

    async def parked():
        await park(stepper)
        await work(stepper)

    task = asyncio.create_task(stepper.run(parked))
    await asyncio.sleep(0)
    return stepper, task


def from_callback(*steps):
    asyncio.get_running_loop().call_soon(lambda: [step() for step in steps])


async def test_it_runs_within_the_callback_and_knows_its_task():
    seen = []

    async def work(stepper):
        seen.append(asyncio.current_task())
        await park(stepper)
        seen.append("again")

    stepper, task = await started(work)
    from_callback(stepper.resume, lambda: seen.append("between"), stepper.resume, lambda: seen.append("after"))
    await task
    assert seen == [task, "between", "again", "after"]


async def test_a_timeout_that_starts_in_a_callback_works():
    async def work(stepper):
        async with asyncio.timeout(0.01):
            await park(stepper)

    stepper, task = await started(work)
    from_callback(stepper.resume)
    with pytest.raises(TimeoutError):
        await task


async def test_two_can_wait_for_one_future():
    shared, got = asyncio.get_running_loop().create_future(), []

    async def work(_):
        await asyncio.sleep(0)
        got.append(await shared)

    async def at_once(_):
        got.append(await shared)

    steppers, tasks = zip(*[await started(one) for one in (at_once, at_once, work)], strict=True)
    from_callback(*(stepper.resume for stepper in steppers))
    asyncio.get_running_loop().call_later(0.01, shared.set_result, 7)
    await asyncio.gather(*tasks)
    assert got == [7, 7, 7]


async def test_a_cancelled_one_is_not_resumed():
    seen = []

    async def work(_):
        seen.append("ran")

    stepper, task = await started(work)
    from_callback(task.cancel, stepper.resume)
    await asyncio.wait([task])
    assert (task.cancelled(), seen) == (True, [])


async def test_from_within_another_task_it_runs_later_and_its_error_is_its_own():
    async def work(_):
        raise LookupError

    stepper, task = await started(work)
    stepper.resume()
    assert not task.done()
    with pytest.raises(LookupError):
        await task
