"""The way from a pipe to a task behaves alike on asyncio and trio, though it is built apart."""

import asyncio

import anyio
import anyio.lowlevel
import pytest

from agentvera_core.adapters.agents.pipes import new_pipe, read_while
from agentvera_core.adapters.agents.waiting import Waiters

pytestmark = pytest.mark.anyio


@pytest.fixture
def pipe():
    ours, theirs = new_pipe()
    with ours, theirs:
        yield ours, theirs


async def test_a_refused_read_is_returned_and_the_next_stays_in_the_pipe(pipe):
    (ours, theirs), offered = pipe, []

    def take(data):
        offered.append(data)
        theirs.write(b"%d" % len(offered))
        return data != b"2"

    theirs.write(b"0")
    assert await read_while(ours, take) == b"2"
    theirs.close()
    assert await read_while(ours, lambda data: not offered.append(data)) == b""
    assert offered == [b"0", b"1", b"2", b"3"]


async def test_an_error_in_taking_reaches_the_task_that_reads(pipe):
    ours, theirs = pipe
    theirs.write(b"words")
    with pytest.raises(ValueError, match="words"):
        await read_while(ours, int)


def test_taking_may_use_anyio_under_asyncios_own_runner(pipe):
    (ours, theirs), times = pipe, []
    theirs.write(b"words")

    asyncio.run(read_while(ours, lambda data: times.append(anyio.current_time())))

    assert len(times) == 1


async def test_a_pipe_that_is_never_empty_and_its_listener_can_both_be_cancelled(pipe):
    (ours, theirs), waiters, reads, heard = pipe, Waiters(), [], 0

    def take(data):
        reads.append(data)
        assert len(reads) < 100
        waiters.reconsider()
        return theirs.write(b"more")

    theirs.write(b"first")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(read_while, ours, take)
        with anyio.CancelScope() as listening:
            while True:
                await waiters.until(lambda: len(reads) > heard)  # noqa: B023
                heard = len(reads)
                listening.cancel()
        tasks.cancel_scope.cancel()

    count = len(reads)
    await anyio.lowlevel.checkpoint()
    assert (len(reads), ours.read()) == (count, b"more")
