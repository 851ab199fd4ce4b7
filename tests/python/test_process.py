"""Exit, fork and Ctrl-C, each in a process of its own."""

import pytest
from support import on_cpu, on_cuda, run_program

import berth


def test_exit_finishes_the_work_in_flight_and_its_callbacks(tmp_path):
    result = run_program(f"""
        service = berth.Service(DEVICES, policy=lambda *_: 0)
        recorder = berth.Recorder(service, {str(tmp_path / "trace.csv")!r})
        buffer = service.allocate("32MiB", zeroed=True).result()
        for _ in range(20):
            service.copy(bytearray(buffer.nbytes), buffer)
        waiting = service.allocate("64MiB", devices=buffer.device, wait=1000)
        waiting.add_done_callback(lambda future: print(future.cancelled()))
        saved = berth.save_checkpoint(service, {str(tmp_path / "saved")!r}, {{"a": buffer}})
        saved.add_done_callback(lambda future: print(future.result()))
        subscription = service.subscribe(lambda states: None)
        capsule = buffer.__dlpack__(stream=-1)
    """)
    assert sorted(result.stdout.split()) == ["None", "True"]
    assert result.stderr == ""
    assert (tmp_path / "saved").stat().st_size > 32 << 20
    (recorded,) = berth.simulate(tmp_path / "trace.csv")
    assert recorded["placed"] > 0
    assert not recorded["incomplete"]


@pytest.mark.parametrize("attempt", range(5))
def test_exit_while_daemon_threads_use_berth(attempt):
    run_program("""
        import threading

        service = berth.Service(DEVICES, policy=lambda request, candidate: 0)
        running = threading.Semaphore(0)

        def work():
            while True:
                try:
                    buffer = service.allocate(4096).result()
                    service.copy(buffer, bytes(4096)).add_done_callback(repr)
                    service.device(buffer.device).submit(repr, buffer).result()
                    running.release()
                except berth.Error:
                    pass

        for _ in range(4):
            threading.Thread(target=work, daemon=True).start()
        for _ in range(200):
            running.acquire()
    """)


def test_exit_while_a_function_on_a_stream_never_returns():
    result = run_program("""
        import time

        service = berth.Service(DEVICES, stall_timeout=2)
        stream = berth.Stream(service.device(0))
        buffer = service.device(0).allocate(8).result()

        def spin():
            while True:
                time.sleep(0.001)

        stream.call(spin)
        service.copy(buffer, bytes(8), after=stream)
    """)
    assert "at exit, cancelling requests" in result.stderr


def test_exit_with_a_cluster_at_work(tmp_path):
    run_program(f"""
        certs = berth.make_credentials({str(tmp_path / "certs")!r})
        node = berth.ClusterNode(DEVICES, certs, address="127.0.0.1:0")
        cluster = berth.Cluster(node.address, certs)
        buffer = cluster.allocate("4MiB").result()
        copies = [cluster.copy(buffer, bytes(buffer.nbytes)) for _ in range(20)]
    """)


def test_a_forked_child_gets_errors_and_can_start_its_own_service():
    result = run_program("""
        import asyncio, os, queue, sys

        def use(service):
            async def copy():
                buffer = await service.allocate("8MiB")
                done = queue.Queue()
                future = service.copy(buffer, bytes(buffer.nbytes))
                future.add_done_callback(done.put)
                await future
                return done.get(timeout=20).result()

            return asyncio.run(copy())

        service = berth.Service(DEVICES)
        use(service)
        full = service.device(0).allocate("64MiB").result()
        waiting = service.device(0).allocate(1, wait=1000)
        stream = berth.Stream(service.device(0))
        if os.fork() == 0:
            for attempt in (waiting.result, lambda: use(service), stream.query):
                try:
                    attempt()
                except berth.FailedPreconditionError as error:
                    print("forked child" in str(error))
            del full, stream, waiting
            service.shutdown()
            print(use(berth.Service("cpu=64MiB")))
            sys.exit(0)
        assert os.wait()[1] == 0
        del full
        print(waiting.result().nbytes)
    """)
    assert result.stdout.split() == ["True", "True", "True", "None", "1"]


@on_cpu
@pytest.mark.parametrize(
    "wait",
    [
        "copy.result()",
        "asyncio.run(copy)",
        "buffer.__dlpack__()",
        "service.shutdown()",
    ],
)
def test_ctrl_c_ends_a_wait(wait):
    result = run_program(f"""
        import asyncio, os, signal, threading

        signal.signal(signal.SIGINT, signal.default_int_handler)
        service = berth.Service(DEVICES)
        buffer = service.device(0).allocate(8).result()
        stream, finish = berth.Stream(service.device(0)), threading.Event()
        stream.call(finish.wait)
        copy = service.copy(buffer, bytes(8), after=stream)
        try:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            {wait}
        except KeyboardInterrupt:
            print("interrupted")
        finish.set()
    """)
    assert result.stdout == "interrupted\n"


def test_ctrl_c_ends_an_export_that_waits_for_pages():
    result = run_program("""
        import os, signal, threading

        signal.signal(signal.SIGINT, signal.default_int_handler)
        service = berth.Service(DEVICES)
        buffer = service.allocate("2MiB", spillable=True).result()
        with service.make_resident(buffer).result():
            # It waits for the residency, and holds back later requests.
            service.discard(buffer)
            try:
                threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
                buffer.__dlpack__()
            except KeyboardInterrupt:
                print("interrupted")
    """)
    assert result.stdout == "interrupted\n"


def test_copies_finish_while_another_thread_holds_the_gil():
    run_program("""
        import sys, time

        service = berth.Service(DEVICES)
        buffer = service.allocate(4096).result()
        sys.setswitchinterval(1000)
        copies = [service.copy(buffer, bytes(4096)) for _ in range(1000)]
        give_up = time.monotonic() + 20
        while not copies[-1].done():
            assert time.monotonic() < give_up
    """)


@on_cuda
@pytest.mark.parametrize(
    "held",
    [
        "numpy.asarray(service.allocate_pinned(8).result())",
        "numpy.from_dlpack(service.allocate_pinned(8).result())",
        "buffer.__dlpack__()",
        "berth.CopyList().add(buffer, service.pin(bytearray(8)).result())",
        "service.pin(bytearray(8))",
    ],
)
def test_a_drop_that_waits_for_the_gpu_lets_go_of_the_gil(held):
    run_program(f"""
        import numpy, time

        with berth.Service(DEVICES) as service:
            buffer = service.allocate(8).result()
            stream = berth.Stream(service.device(0))
            held = {held}
        stream.call(lambda: time.sleep(0.05))
        del held
    """)


@on_cpu
def test_exit_finishes_the_process_wide_services_work(tmp_path):
    run_program(f"""
        service = berth.accelerator.service()
        tensors = {{"a": service.allocate("64MiB", zeroed=True).result()}}
        berth.save_checkpoint(service, {str(tmp_path / "saved")!r}, tensors)
    """)
    assert (tmp_path / "saved").stat().st_size > 64 << 20


def test_importing_needs_no_other_package():
    run_program("""
        import sys
        assert not {"numpy", "torch", "asyncio"} & sys.modules.keys()
    """)
