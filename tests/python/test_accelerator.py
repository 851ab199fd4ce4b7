import threading

import numpy as np
import pytest
from support import BACKEND, LONG, MIB, download, run_program

import berth
from berth import accelerator

pytestmark = pytest.mark.skipif(
    accelerator.current_accelerator() != BACKEND,
    reason="the accelerator is not the back end under test",
)


def test_devices_are_named_as_in_pytorch():
    current = accelerator.current_accelerator(check_available=True)
    assert (current.type, current.index) == (BACKEND, None)
    assert accelerator.is_available()
    last = accelerator.device_count() - 1
    with accelerator.device_index(last):
        assert accelerator.current_device_index() == last
        with accelerator.device_index(None):
            accelerator.set_device_index(-1)
            assert accelerator.get_device().properties.ordinal == last
    assert accelerator.current_device_index() == 0
    accelerator.set_device_index(f"{BACKEND}:0")


@pytest.mark.parametrize(
    ("device", "error"),
    [
        ("xpu:0", ValueError),
        (BACKEND, ValueError),
        (None, ValueError),
        (f"{BACKEND}:x", RuntimeError),
        (99, RuntimeError),
        (1.5, TypeError),
    ],
)
def test_a_wrong_device_raises_what_pytorch_raises(device, error):
    with pytest.raises(error) as raised:
        accelerator.set_device_index(device)
    assert isinstance(raised.value, berth.Error)


def test_capability():
    dtypes = accelerator.get_device_capability()["supported_dtypes"]
    assert "bfloat16" in dtypes
    assert np.float32 in dtypes
    assert "q4_k" not in dtypes


def test_memory_statistics_follow_the_process_wide_service():
    accelerator.empty_cache()
    accelerator.reset_peak_memory_stats()
    accelerator.reset_accumulated_memory_stats()
    before = accelerator.memory_allocated()
    buffer = accelerator.service().allocate(4 * MIB).result()
    assert accelerator.memory_allocated(0) == before + buffer.nbytes
    stats = accelerator.memory.memory_stats(f"{BACKEND}:0")
    assert stats["allocation.large_pool.allocated"] == 1
    assert list(stats) == sorted(stats)
    free, total = accelerator.get_memory_info()
    assert 0 < free <= total - buffer.nbytes

    del buffer
    assert accelerator.memory_allocated() == before
    assert accelerator.max_memory_allocated() == before + 4 * MIB
    reserved = accelerator.memory_reserved()
    accelerator.empty_cache()
    assert accelerator.memory_reserved() < reserved == accelerator.max_memory_reserved()


def test_empty_host_cache():
    service = accelerator.service()
    service.allocate_pinned(4 * MIB).result()
    accelerator.empty_host_cache()
    assert service.host_memory_stats().result().reserved_bytes.current == 0


def test_the_process_wide_service_cannot_be_shut_down():
    with accelerator.service() as service, pytest.raises(RuntimeError):
        service.shutdown()
    assert service.allocate(1).result()


def test_synchronize_waits_for_every_stream():
    stream, ran = berth.Stream(accelerator.get_device()), []
    stream.call(lambda: threading.Event().wait(0.05) or ran.append(1))
    accelerator.synchronize()
    assert ran == [1]


def test_the_current_stream_belongs_to_the_thread():
    default, stream = (
        accelerator.current_stream(),
        berth.Stream(accelerator.get_device()),
    )
    seen = []

    def use():
        accelerator.set_stream(stream)
        seen.append(accelerator.current_stream(0))

    thread = threading.Thread(target=use)
    thread.start()
    thread.join(LONG)
    assert seen == [stream]
    assert accelerator.current_stream() == default


def test_seeds_and_states():
    def draw():
        buffer = accelerator.service().allocate(8, "uint32").result()
        berth.Generator(accelerator.get_device()).uniform(buffer).result()
        return download(accelerator.service(), buffer).tolist()

    random = accelerator.random
    random.manual_seed_all(-1)
    assert random.initial_seed(accelerator.device_count() - 1) == 2**64 - 1
    random.manual_seed(5)
    states = random.get_rng_state_all()
    first = draw()
    random.set_rng_state_all(states)
    assert draw() == first != draw()
    random.set_rng_state(np.frombuffer(states[0], "uint8"), 0)
    assert random.get_rng_state() == states[0]
    for reseed in (random.seed, random.seed_all):
        before = random.initial_seed()
        reseed()
        assert random.initial_seed() != before
    with pytest.raises(ValueError):
        random.set_rng_state(b"nonsense")


def test_seeding_starts_no_service():
    run_program("""
        import os

        berth.accelerator.device_count()
        threads = len(os.listdir("/proc/self/task"))
        berth.accelerator.random.manual_seed_all(3)
        berth.accelerator.empty_cache()
        assert len(os.listdir("/proc/self/task")) == threads
        assert berth.accelerator.random.initial_seed() == 3
    """)


def test_a_graph_captures_the_current_stream():
    graph, calls = accelerator.Graph(capture_error_mode="global"), []
    with pytest.raises(ValueError, match="default stream"):
        graph.capture_begin()
    with berth.Stream(accelerator.get_device()) as stream:
        with pytest.raises(KeyError), graph:
            raise KeyError
        with pytest.raises(RuntimeError, match="nothing has been captured"):
            graph.replay()
        with graph:
            stream.call(lambda: calls.append(1))
        graph.instantiate()
        graph.replay()
        graph.replay()
    accelerator.synchronize()
    assert calls == [1, 1]
    assert len(graph.pool()) == 2
