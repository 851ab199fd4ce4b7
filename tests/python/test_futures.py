import asyncio
import gc
import queue
import sys
import threading
import weakref

import pytest
from support import LONG, busy_stream, devices, eventually, live_buffers

import berth


@pytest.fixture
def full():
    """A service whose only device is full until the list is cleared."""
    with berth.Service(devices(1, "8MiB")) as service:
        yield service, [service.allocate("8MiB").result()]


def test_a_timeout_leaves_the_request_going(full):
    service, held = full
    future = service.allocate(1, wait=LONG)
    with pytest.raises(TimeoutError, match="goes on"):
        future.result(timeout=0.01)
    assert not future.done()
    held.clear()
    assert future.result() is future.result()
    assert future.exception() is None
    assert not future.cancel()


def test_cancel(full):
    future = full[0].allocate(1, wait=LONG)
    assert future.cancel()
    with pytest.raises(berth.CancelledError):
        future.result()
    assert future.cancelled()


def test_callbacks_run_once_each_even_if_one_raises(full, caplog):
    service, held = full
    seen = queue.Queue()
    future = service.allocate(1, wait=LONG)
    for callback in (
        lambda _: 1 / 0,
        lambda _: sys.exit(),
        lambda f: seen.put(f.result()),
    ):
        future.add_done_callback(callback)
    held.clear()
    assert seen.get(timeout=LONG) is future.result()
    assert "ZeroDivisionError" in caplog.text
    future.add_done_callback(lambda _: seen.put(threading.current_thread()))
    assert seen.get_nowait() is threading.current_thread()


def test_a_failed_future_is_not_kept_by_its_own_exception(service):
    def fail():
        buffer = service.allocate(1).result()
        future = service.allocate("1GiB")
        with pytest.raises(MemoryError):
            future.result()
        return weakref.ref(buffer)

    alive = fail()
    gc.collect()
    assert alive() is None


def test_a_dropped_failure_is_logged(service):
    lines = queue.Queue()
    berth.set_log_sink(lambda level, message: lines.put((level, message)))
    try:
        service.allocate("1GiB")
        level, message = lines.get(timeout=LONG)
    finally:
        berth.set_log_sink(None)
    assert level == 30
    assert "dropped" in message


def test_await_gather_and_tasks(full):
    service, held = full

    async def allocate():
        return await service.allocate(1, wait=LONG)

    async def main():
        shared = service.allocate(2, wait=LONG)
        tasks = [asyncio.create_task(shared), asyncio.ensure_future(shared), allocate()]
        asyncio.get_running_loop().call_later(0.01, held.clear)
        buffers = await asyncio.gather(*tasks, service.allocate(3, wait=LONG))
        with pytest.raises(berth.OutOfMemoryError):
            await service.allocate("1GiB")
        return [buffer.nbytes for buffer in buffers]

    assert asyncio.run(main()) == [2, 2, 1, 3]


@pytest.mark.parametrize(
    ("wrapped", "started"), [(True, True), (False, True), (False, False)]
)
def test_cancelling_the_task_cancels_the_request(full, wrapped, started):
    future = full[0].allocate(1, wait=LONG)

    async def wrapper():
        await future

    async def main():
        task = asyncio.create_task(wrapper() if wrapped else future)
        if started:
            await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert isinstance(future.exception(), berth.CancelledError)


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_cancelled_task_keeps_no_value_that_had_arrived(full, wrapped):
    service, held = full
    future = service.allocate(1, wait=LONG)

    async def wrapper():
        await future

    async def main():
        task = asyncio.create_task(wrapper() if wrapped else future)
        await asyncio.sleep(0)
        held.clear()
        assert eventually(future.done)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
        assert live_buffers(service) == 0

    asyncio.run(main())
    assert future.cancelled()


def test_stop_iteration_from_a_launch_is_not_taken_for_success(service):
    with pytest.raises(RuntimeError, match="StopIteration"):
        asyncio.run(service.device(0).submit(lambda stream: next(iter([]))))


@pytest.mark.parametrize("fails", [False, True])
def test_an_object_that_keeps_its_own_launch_is_collected(service, fails):
    class Job:
        def run(self, stream):
            if fails:
                raise KeyError

    job = Job()
    job.future = service.device(0).submit(job.run)
    assert isinstance(job.future.exception(), KeyError) == fails
    assert job.future.exception() is job.future.exception()
    alive = weakref.ref(job)
    del job
    assert eventually(lambda: gc.collect() >= 0 and alive() is None)


def test_wait_for_cancels_the_request(full):
    future = full[0].allocate(1, wait=LONG)
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(future, 0.01))
    assert isinstance(future.exception(), berth.CancelledError)


def test_a_reply_to_a_closed_loop_is_harmless(full):
    service, held = full
    future = service.allocate(1, wait=LONG)
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    loop.create_task(future)
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()
    closed = weakref.ref(loop)
    del loop
    gc.collect()
    assert closed() is None

    held.clear()
    assert asyncio.run(future).nbytes == 1
    del future
    assert eventually(lambda: live_buffers(service) == 0)


def test_replies_that_come_together_wake_the_loop_together(service):
    buffer = service.device(0).allocate((1000, 8)).result()

    async def main():
        with busy_stream(service.device(0)) as stream:
            copies = [service.copy(row, bytes(8), after=stream) for row in buffer]
            tasks = asyncio.gather(*copies)
            await asyncio.sleep(0)
        # Berth needs neither the loop nor the GIL to queue the replies.
        assert eventually(lambda: all(copy.done() for copy in copies))
        service.shutdown()
        for _ in range(10):
            await asyncio.sleep(0)
        assert tasks.done()

    asyncio.run(main())


def test_many_threads_wait_for_one_future(service):
    buffer = service.device(0).allocate(4).result()
    results = []
    with busy_stream(service.device(0)) as stream:
        copy = service.copy(buffer, bytes(4), after=stream)
        threads = [
            threading.Thread(target=lambda: results.append(copy.result()))
            for _ in range(4)
        ]
        for thread in threads:
            thread.start()
    for thread in threads:
        thread.join()
    assert results == [None] * 4
