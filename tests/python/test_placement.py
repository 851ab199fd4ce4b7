import json
import os
import queue
import subprocess
import sys

import numpy as np
import pytest
from support import LONG, MIB, devices, download, pattern, upload

import berth


def test_hints_steer_the_choice(service):
    first = service.allocate(MIB).result()
    assert service.choose().result() == 1 - first.device
    assert service.allocate(1, near=first).result().device == first.device
    assert service.allocate(1, devices=service.device(1)).result().device == 1
    allowed, ruled_out = service.explain(MIB, devices={0}).result()
    assert allowed.score is not None
    assert (ruled_out.score, bool(ruled_out.why_not)) == (None, True)


def test_a_group_is_all_or_none(service):
    group = service.allocate_group([(2, 3), 5], "int32", spread="one_device").result()
    assert [buffer.shape for buffer in group] == [(2, 3), (5,)]
    assert group[0].device == group[1].device
    with pytest.raises(MemoryError):
        service.allocate_group(["40MiB"] * 2, spread="one_device").result()
    with pytest.raises(ValueError, match="one of: one_device"):
        service.allocate_group([1], spread="wide")


def test_a_reservation_ends_with_its_block(service):
    with service.reserve(berth.WHOLE_DEVICE, devices=0).result() as reservation:
        assert (reservation.device, reservation.nbytes) == (0, 64 * MIB)
        assert service.device(0).stats().result().free_bytes == 0
    pair = service.reserve_group(["30MiB", MIB], "one_device", devices=0).result()
    assert [one.nbytes for one in pair] == [30 * MIB, MIB]


def test_quotas():
    with berth.Service(devices(1, "64MiB"), tenant_quotas={"a": "4MiB"}) as service:
        held = service.allocate("4MiB", tenant="a").result()
        with pytest.raises(MemoryError, match="quota"):
            service.allocate(1, tenant="a").result()
        assert service.allocate(held.nbytes, tenant="b").result()


def test_drain_migrate_and_resume(service):
    buffer = upload(service, pattern((3, 3)), devices=0)
    drained = service.drain(0, timeout=LONG)
    with pytest.raises(berth.UnavailableError) as raised:
        service.device(0).allocate(1).result()
    assert raised.value.reason == "draining"
    buffer = service.migrate(buffer).result()
    drained.result()
    assert buffer.device == 1
    assert np.array_equal(download(service, buffer), pattern((3, 3)))
    service.resume(service.device(0))
    assert service.device(0).health().load.health == "healthy"


def test_only_a_devices_buffer_can_migrate(service):
    with pytest.raises(ValueError, match="host memory"):
        service.migrate(service.allocate_pinned(16).result())


def test_on_pressure_makes_room():
    cache, heard = [], []

    def evict(pressure):
        heard.append((pressure.bytes, pressure.devices))
        cache.clear()

    with berth.Service(devices(1, "8MiB"), on_pressure=evict) as service:
        cache.append(service.allocate("8MiB").result())
        assert service.allocate(MIB).result()
    assert heard == [(MIB, [0])]


def test_exceptions_from_observers_are_reported(monkeypatch):
    reports = queue.Queue()
    monkeypatch.setattr(sys, "unraisablehook", lambda info: reports.put(info.exc_type))
    with berth.Service(devices(1, "8MiB"), on_pressure=lambda _: {}[0]) as service:
        held = service.allocate("8MiB").result()
        with pytest.raises(MemoryError):
            service.allocate(held.nbytes).result()
        assert reports.get(timeout=LONG) is KeyError
        with service.subscribe(lambda states: states[len(states)]):
            assert reports.get(timeout=LONG) is IndexError


def highest_index(request, candidate):
    return -candidate.device


def test_a_score_function_is_a_policy():
    with berth.Service(devices(3, "8MiB"), policy=highest_index) as service:
        buffers = [service.allocate("8MiB").result() for _ in range(3)]
        assert [buffer.device for buffer in buffers] == [2, 1, 0]


def test_a_policy_object_can_choose_and_observe():
    class ByTenant:
        def __init__(self):
            self.seen = []

        def score(self, request, candidate):
            return candidate.load.free_bytes

        def observe(self, request):
            self.seen.append((request.bytes, request.tenant))

        def choose(self, request, candidates):
            return candidates[int(request.tenant)].device

    policy = ByTenant()
    with berth.Service(devices(3, "8MiB"), policy=policy) as service:
        assert service.allocate(256, tenant="1").result().device == 1
    assert policy.seen == [(256, "1")]


@pytest.mark.parametrize(
    ("score", "text"),
    [
        (lambda service: 1 / 0, "ZeroDivisionError"),
        (lambda service: sys.exit(), "SystemExit"),
        (lambda service: None, "must be a number"),
        (lambda service: float("nan"), "NaN"),
        (lambda service: service.allocate(1).result(), "cannot wait"),
        (lambda service: service.shutdown(), "cannot shut"),
    ],
)
def test_a_failing_policy_fails_only_its_request(score, text):
    def policy(request, candidate):
        return score(service) if request.tenant == "bad" else 0

    with berth.Service(devices(2, "8MiB"), policy=policy) as service:
        with pytest.raises(berth.InternalError, match=text):
            service.allocate(1, tenant="bad").result()
        assert service.allocate(1).result()


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "trace.csv"
    rows = [f"{second},{(1 + second % 3) * MIB},5\n" for second in range(40)]
    path.write_text("arrival_us,bytes,duration_us\n" + "".join(rows))
    return path


def test_simulate_agrees_with_the_program(trace):
    built_in, own = berth.simulate(
        trace, devices="cpu=2x6MiB", policy=["least-loaded", highest_index]
    )
    command = [os.environ.get("BERTH_PROGRAM", "berth"), "simulate", trace, "--json"]
    command += ["--devices", "cpu=2x6MiB", "--policy", "least-loaded"]
    (expected,) = json.loads(subprocess.check_output(command))["policies"]
    assert built_in["placed"] == expected["placed"]
    assert built_in["imbalance"] == pytest.approx(expected["imbalance"], abs=1e-4)
    assert own["policy"] == "highest_index"
    assert own["placed"] + own["rejected"] == 40
    assert own["imbalance"] != built_in["imbalance"]


def test_simulate_raises_the_policys_own_exception(trace):
    with pytest.raises(KeyError):
        berth.simulate(trace, policy=lambda request, candidate: {}[0])
    with pytest.raises(berth.Error, match="absent.csv"):
        berth.simulate(trace.with_name("absent.csv"))


def test_a_recording_can_be_simulated(service, tmp_path):
    with berth.Recorder(service, tmp_path / "recorded.csv"):
        buffers = [service.allocate(MIB).result() for _ in range(3)]
    assert berth.simulate(tmp_path / "recorded.csv")[0]["placed"] == len(buffers)


def test_a_hint_does_not_make_memory_look_tight():
    with berth.Service("cpu=8x24MiB") as service:
        large = service.allocate("10MiB", devices=7).result()
        small = [service.allocate("1MiB", devices=[0, 1]).result() for _ in range(4)]
        assert [one.device for one in (large, *small)] == [7, 0, 1, 0, 1]
