import threading

import numpy as np
import pytest
from support import LONG, busy_stream, download, on_cpu, pattern, upload

import berth


def test_events_order_streams_and_measure_time(service):
    device = service.device(0)
    start, end = (berth.Event(device, timing=True) for _ in range(2))
    second = berth.Stream(device, high_priority=True)
    order = []
    start.record(second)
    start.synchronize()
    with busy_stream(device) as first:
        first.call(lambda: order.append("first"))
        end.record(first)
        second.wait(end)
        second.call(lambda: order.append("second"))
        assert not end.query()
        assert not second.query()
    second.synchronize()
    assert order == ["first", "second"]
    assert 0 <= end.since(start) < LONG


def test_a_stream_waits_for_a_copy(service):
    pinned = service.allocate_pinned(1 << 20, "float32").result()
    array = np.asarray(pinned)
    copy = service.copy(pinned, upload(service, pattern(1 << 20)))
    stream, seen = berth.Stream(service.device(0)), []
    stream.wait(copy)
    stream.call(lambda: seen.append(array.copy()))
    stream.synchronize()
    assert copy.result() is None
    assert np.array_equal(seen[0], pattern(1 << 20))


def test_a_stream_is_current_inside_its_block(service):
    device = service.device(0)
    outer, inner = berth.Stream(device), berth.Stream(device)
    with outer:
        with inner:
            assert berth.Stream.current(device) == inner
        assert berth.Stream.current(device) == outer
    assert berth.Stream.current(device) == berth.Stream.wrap(device)


def test_dropping_a_stream_lets_its_functions_have_the_gil(service):
    ran = []
    stream = berth.Stream(service.device(0))
    for number in range(100):
        stream.call(lambda number=number: ran.append(number))
    done = berth.Event(service.device(0))
    done.record(stream)
    del stream
    done.synchronize()
    assert ran == list(range(100))


def test_record_use_delays_the_reuse_of_memory(service):
    device = service.device(0)
    buffer = device.allocate("64MiB").result()
    with busy_stream(device) as stream:
        buffer.record_use(stream)
        del buffer
        with pytest.raises(MemoryError):
            device.allocate(1).result()
    assert device.allocate(1, wait=LONG).result()


@on_cpu
def test_a_launch_runs_in_order_with_copies(service):
    device = service.device(0)
    buffer = device.allocate(8, "float32", spillable=True).result()
    service.copy(buffer, pattern(8))
    launch = device.submit(lambda _: np.from_dlpack(buffer).__imul__(2), writes=buffer)
    assert np.array_equal(download(service, buffer), 2 * pattern(8))
    assert launch.result() is None


def test_a_launchs_exception_is_its_result(service):
    async def coroutine(stream):
        pass

    with pytest.raises(ZeroDivisionError):
        service.device(0).submit(lambda stream: 1 / 0).result()
    with pytest.raises(TypeError, match="async"):
        service.device(0).submit(coroutine).result()


def test_a_graph_replays_what_was_captured(service):
    stream, calls = berth.Stream(service.device(0)), []
    graph = berth.Graph.capture(stream, [], lambda on: on.call(lambda: calls.append(1)))
    stream.synchronize()
    assert calls == []
    graph.replay(stream)
    graph.replay(stream)
    stream.synchronize()
    assert calls == [1, 1]
    with pytest.raises(KeyError):
        berth.Graph.capture(stream, [], lambda on: {}[0])
    assert stream.query()


def test_the_generator_repeats_from_a_saved_state(service):
    generator = berth.Generator(service.device(0))
    buffer = service.device(0).allocate(64, "float32").result()

    def draw():
        generator.uniform(buffer).result()
        return download(service, buffer).tolist()

    generator.seed(7)
    assert generator.get_state() == "berth-philox4x32-10-v1 7 0"
    first, second = draw(), draw()
    generator.set_state("berth-philox4x32-10-v1 7 0")
    assert draw() == first != second
    assert generator.reserve(4) == (7, 64)


def test_placement_avoids_a_device_with_unfinished_launches(service):
    held = service.device(1).allocate("16MiB").result()
    finish = threading.Event()
    launches = [service.device(0).submit(lambda _: finish.wait()) for _ in range(100)]
    try:
        load = service.device(0).stats().result()
        assert (load.launches, load.active_streams) == (100, 1)
        assert service.allocate(4).result().device == held.device
    finally:
        finish.set()
    for launch in launches:
        launch.result()
    assert service.device(0).stats().result().launches == 0
