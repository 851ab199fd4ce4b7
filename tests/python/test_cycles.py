"""Objects whose callbacks refer back to them are freed by the garbage collector."""

import gc
import pickle

import numpy as np
import pytest
from support import devices, eventually, run_program

import berth


def count_live(kind):
    gc.collect()
    return sum(type(one) is kind for one in gc.get_objects())


class Server:
    def __init__(self, option):
        self.service = berth.Service(devices(1, "16MiB"), **{option: self.callback})
        self.device = self.service.device(0)
        self.generator = berth.Generator(self.device)
        self.future = self.service.allocate(1024)
        self.half = self.future.result()[:512]
        self.unread = (
            self.service.allocate(8),
            self.service.allocate_group([8], spread="one_device"),
        )
        self.staging = np.asarray(self.service.allocate_pinned(8).result())
        self.subscription = self.service.subscribe(self.callback)

    def callback(self, *_):
        return 0


@pytest.mark.parametrize("option", ["policy", "on_pressure"])
def test_a_service_that_its_callbacks_refer_to_is_freed(option):
    before = count_live(berth.Service)
    server = Server(option)
    assert count_live(berth.Service) == before + 1
    del server
    # The subscriber's first call may still be running.
    assert eventually(lambda: count_live(berth.Service) == before)


def test_a_subclass_with_its_own_finalizer_is_freed():
    class Mine(berth.Service):
        def __init__(self):
            super().__init__(devices(1, "16MiB"), on_pressure=self.__eq__)

        def __del__(self):
            pass

    Mine()
    assert count_live(Mine) == 0


def test_a_subclass_with_its_own_finalizer_is_freed_with_requests_in_flight():
    result = run_program("""
        import gc

        class Mine(berth.Service):
            def __del__(self):
                pass

        def abandon():
            def policy(*arguments):
                return len(arguments)

            policy.service = Mine(DEVICES, policy=policy)
            for _ in range(50):
                policy.service.allocate(8)

        for _ in range(10):
            abandon()
            gc.collect()
    """)
    # Requests that had not been placed fail, without a call of the policy.
    assert "Traceback" not in result.stderr


def test_an_array_outlives_its_service_and_can_be_exported_again():
    before = count_live(berth.Service)
    service = berth.Service(devices(1, "16MiB"))
    view = memoryview(service.allocate_pinned((2, 3), "int16").result())
    del service
    assert count_live(berth.Service) == before
    np.asarray(view)[:] = 7
    assert np.asarray(pickle.PickleBuffer(view.obj)).tolist() == [[7] * 3] * 2


def test_a_handle_outside_the_cycle_keeps_the_callbacks_working():
    device = Server("policy").device
    gc.collect()
    assert device.service.allocate(16).result().nbytes == 16


def test_a_client_that_on_drain_refers_to_frees_its_buffers(tmp_path):
    credentials = berth.make_credentials(tmp_path / "certs")

    class Client:
        def __init__(self, address):
            self.cluster = berth.Cluster(address, credentials, on_drain=self.on_drain)
            self.buffer = self.cluster.allocate(4096).result()

        def on_drain(self, _):
            pass

    with berth.ClusterNode(
        devices(1, "16MiB"), credentials, address="127.0.0.1:0"
    ) as node:

        def is_empty():
            gc.collect()
            load = node.service.device(0).stats().result()
            return load.free_bytes == load.total_bytes

        client = Client(node.address)
        assert not is_empty()
        del client
        assert eventually(is_empty)
