import numpy as np
import pytest
from support import (
    LONG,
    MIB,
    busy_stream,
    devices,
    download,
    eventually,
    on_cpu,
    on_cuda,
    pattern,
    upload,
)

import berth


@pytest.fixture
def service():
    with berth.Service(devices(1, "16MiB")) as started:
        yield started


@pytest.fixture
def pair(service):
    """Two buffers that do not fit together. The first is partly spilled."""
    return [
        upload(service, pattern(12 * MIB, "uint8", seed), spillable=True)
        for seed in (0, 1)
    ]


def test_residencies_take_turns(service, pair):
    with service.make_resident(reads=pair[0]).result():
        with pytest.raises(MemoryError):
            service.make_resident(writes=[pair[1]]).result()
        waiting = service.make_resident({"second": pair[1]}, wait=LONG)
    with waiting.result() as residency:
        assert service.device(0).stats().result().spilled_bytes > 0
    with pytest.raises(berth.FailedPreconditionError, match="released"), residency:
        pass
    assert np.array_equal(download(service, pair[0]), pattern(12 * MIB, "uint8"))


def test_spill_keeps_the_bytes_and_discard_does_not(service, pair):
    service.spill(pair).result()
    assert service.device(0).memory_stats().result().reserved_bytes.current == 0
    service.discard(pair[1]).result()
    assert download(service, pair[0]).all()
    assert not download(service, pair[1]).any()


def test_an_export_keeps_its_buffer_resident(service, pair):
    capsule = pair[0].__dlpack__()
    with pytest.raises(MemoryError):
        pair[1].__dlpack__()
    spilled = service.spill(pair[0])
    with pytest.raises(TimeoutError):
        spilled.result(0.05)
    del capsule
    spilled.result(LONG)


def test_a_holder_can_export_while_another_request_waits(service, pair):
    with service.make_resident(pair[0]).result():
        waiting = service.make_resident(pair[1], wait=LONG)
        with pytest.raises(TimeoutError):
            waiting.result(0.02)
        pair[0][:MIB].__dlpack__()
    waiting.result().release()


@on_cpu
@pytest.mark.parametrize("share", [np.from_dlpack, np.asarray])
def test_a_write_through_an_export_survives_a_spill(service, pair, share):
    service.spill(pair).result()
    with service.make_resident(reads=pair[0]).result():
        share(pair[0])[:] = 0
    service.spill(pair).result()
    assert not download(service, pair[0]).any()


@on_cpu
def test_an_unmanaged_export_lets_the_buffer_be_spilled(service, pair):
    arrays = [np.from_dlpack(buffer.unmanaged()[:]) for buffer in pair]
    for seed in (0, 1, 0):
        with service.make_resident(pair[seed]).result():
            assert np.array_equal(arrays[seed], pattern(12 * MIB, "uint8", seed))


@on_cuda
def test_only_an_unmanaged_buffer_has_the_cuda_array_interface(pair):
    assert not hasattr(pair[0], "__cuda_array_interface__")
    assert pair[0].unmanaged().__cuda_array_interface__["shape"] == (12 * MIB,)


@on_cuda
def test_a_residency_outlasts_the_kernels_of_its_block(service, pair):
    def spillable():
        return service.device(0).stats().result().spillable_bytes

    residency = service.make_resident(pair[0]).result()
    before = spillable()
    with busy_stream(service.device(0)):
        residency.release()
        assert spillable() == before
    assert eventually(lambda: spillable() > before)
