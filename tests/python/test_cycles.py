"""Objects whose callbacks refer back to them are freed by the garbage collector."""

import gc

import pytest
from support import devices, eventually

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
