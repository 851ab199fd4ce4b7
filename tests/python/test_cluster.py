import asyncio

import numpy as np
import pytest
from support import LONG, devices, download, pattern, upload

import berth


@pytest.fixture
def credentials(tmp_path):
    return berth.make_credentials(tmp_path / "certs")


@pytest.fixture
def nodes(credentials):
    def start():
        return berth.ClusterNode(
            devices(1, "16MiB"), credentials, address="127.0.0.1:0"
        )

    with start() as first, start() as second:
        yield first, second


@pytest.fixture
def cluster(nodes, credentials):
    with berth.Cluster([node.address for node in nodes], credentials) as connected:
        yield connected


def test_arrays_travel_between_nodes(cluster):
    array = pattern((6, 4))
    first = upload(cluster, array, devices=0)

    async def move():
        second = await cluster.allocate((4, 4), "float32", devices=[1])
        await cluster.copy(second[1:], first[2:5])
        return second

    second = asyncio.run(move())
    assert (second.device, second.shape) == (1, (4, 4))
    assert np.array_equal(download(cluster, second), np.vstack([[0] * 4, array[2:5]]))


def test_groups_statistics_and_membership(cluster, nodes):
    group = cluster.allocate_group([10, 20], spread="one_device", devices=1).result()
    stats = cluster.stats().result()
    assert [(node.address, node.error) for node in stats] == [
        (node.address, None) for node in nodes
    ]
    assert stats[1].devices[0].memory.buffers.current == 2
    assert len(nodes[1].service.device(0).snapshot().result()) == 2
    cluster.leave(nodes[1].address).result()
    with pytest.raises(berth.DataLossError):
        download(cluster, group[0])
    cluster.join(nodes[1].address).result()


def test_local_and_remote_buffers_do_not_mix(cluster, service):
    remote, local = cluster.allocate(4).result(), service.allocate(4).result()
    with pytest.raises(ValueError, match="RemoteBuffer or in host memory"):
        cluster.copy(remote, local)
    with pytest.raises(ValueError, match="only its Cluster"):
        service.copy(local, remote).result()
    with pytest.raises(ValueError, match="contiguous"):
        cluster.copy(remote, np.zeros(8, "uint8")[::2])


def test_a_python_policy_and_wrong_credentials(nodes, credentials, tmp_path):
    addresses = ",".join(node.address for node in nodes)
    with berth.Cluster(
        addresses, credentials, policy=lambda _, c: -c.device
    ) as cluster:
        assert cluster.allocate(1).result().device == 1
    with pytest.raises(PermissionError):
        berth.Cluster(addresses, berth.make_credentials(tmp_path / "other"))


def test_a_remote_buffer_is_not_a_local_one(cluster, service):
    remote = cluster.allocate((4, 4)).result()
    with pytest.raises(BufferError, match=r"Cluster\.copy"):
        np.asarray(remote)
    with pytest.raises(ValueError, match="belongs to another service"):
        service.allocate(4, near=remote)
    with pytest.raises(ValueError, match="belongs to another service"):
        cluster.allocate(4, near=service.allocate(4).result())


def test_a_client_migrates_when_told_of_a_drain(nodes, credentials):
    array = pattern((6, 4))
    held = {}

    def move(notice):
        if held and held["buffer"].device in notice.devices:
            held["buffer"] = cluster.migrate(held["buffer"]).result()

    addresses = [node.address for node in nodes]
    with berth.Cluster(addresses, credentials, on_drain=move) as cluster:
        held["buffer"] = upload(cluster, array, devices=0, label="model")
        cluster.drain(addresses[0], timeout=LONG).result()
        cluster.resume(0).result()
        (holder,) = cluster.stats().result()[1].holders
        assert (holder.device, holder.label, holder.bytes) == (1, "model", array.nbytes)
        assert np.array_equal(download(cluster, held["buffer"]), array)
