import csv
import pickle

import pytest

import berth


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "trace.csv"
    path.write_text("t,mib,held\n0,1,9\n2,1,9\n4,1,9\n")
    return path


COLUMNS = "arrival=t:s,size=mib:MiB,duration=held:s"


class Alternate:
    def __init__(self):
        self.count = 0

    def observe(self, request):
        self.count += 1

    def score(self, request, candidate):
        return (candidate.device + self.count) % 2


def test_a_sweep_gives_each_run_a_fresh_policy(trace, tmp_path):
    decisions, report = tmp_path / "decisions.csv", tmp_path / "report.html"
    rows = berth.simulate(
        trace,
        "cpu=2x8MiB",
        [Alternate(), "polling"],
        load_factor=[1, 2],
        columns=COLUMNS,
        decisions=decisions,
        report=report,
    )
    assert [(row["policy"], row["load_factor"]) for row in rows] == [
        ("Alternate", 1),
        ("polling", 1),
        ("Alternate", 2),
        ("polling", 2),
    ]
    assert (rows[0]["time_unit"], rows[0]["trace_span"]) == ("seconds", 4)
    chosen = csv.DictReader(decisions.read_text().splitlines())
    assert [row["device"] for row in chosen if row["policy"] == "Alternate"] == list(
        "101101"
    )
    assert "memory_Alternate.svg" in report.read_text()


def test_a_policy_gets_the_seed(trace):
    class Seeded(Alternate):
        def seed(self, seed):
            self.count = seed

        def observe(self, request):
            pass

    rows = berth.simulate(
        trace, "cpu=8MiB,cpu=4MiB", Seeded(), seed=[0, 1], columns=COLUMNS
    )
    assert rows[1]["imbalance"] == pytest.approx(2 * rows[0]["imbalance"])


def test_policies_see_the_time_and_may_share_a_name(trace):
    times = []
    policies = [lambda _, one: times.append(one.load.taken_at) or 0] * 2
    rows = berth.simulate(trace, "cpu=8MiB", policies, columns=COLUMNS)
    assert [row["policy"] for row in rows] == ["<lambda>", "<lambda> 2"]
    assert times == [0, 2, 4] * 2


def event(action, address, size, time):
    return {"action": action, "addr": address, "size": size, "time_us": time}


def test_reads_a_pytorch_snapshot(tmp_path):
    blocks = [
        {"state": "active_allocated", "size": 512, "requested_size": 500},
        {"state": "inactive", "size": 512},
        {"state": "active_allocated", "size": 512, "requested_size": 300},
    ]
    events = [
        event("alloc", 512, 100, 1000),
        event("free_completed", 9999, 200, 1002),
        event("free_requested", 512, 100, 1003),
        event("free_completed", 512, 100, 1005),
        event("alloc", 1024, 300, 1007),
    ]
    snapshot, converted = tmp_path / "run.pickle", tmp_path / "run.csv"
    segments = [{"device": 0, "address": 0, "blocks": blocks}]
    snapshot.write_bytes(
        pickle.dumps({"segments": segments, "device_traces": [events]})
    )

    berth.convert_snapshot(snapshot, converted)
    assert sorted(converted.read_text().split()[1:]) == [
        "0,100,5",
        "0,200,2",
        "0,500,8",
        "7,300,1",
    ]
    with pytest.raises(berth.AlreadyExistsError):
        berth.convert_snapshot(snapshot, converted)
    (row,) = berth.simulate(snapshot, report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "run.pickle" in page
    assert "/run.pickle" not in page
    assert (row["format"], row["placed"]) == ("pytorch", 4)
    with pytest.raises(ValueError, match="overwrite"):
        berth.simulate(snapshot, report=snapshot)


def test_a_snapshot_builds_no_objects(tmp_path):
    made = tmp_path / "made"

    class MakesAFile:
        def __reduce__(self):
            return open, (str(made), "w")

    snapshot = tmp_path / "run.pickle"
    snapshot.write_bytes(pickle.dumps(MakesAFile()))
    with pytest.raises(ValueError, match=r"would build the object _?io\.open"):
        berth.simulate(snapshot)
    assert not made.exists()
