import asyncio
import inspect
import weakref

import pytest
from support import (
    BACKEND,
    MIB,
    busy_stream,
    eventually,
    live_buffers,
    on_cpu,
    on_cuda,
    run_program,
)

import berth

torch = pytest.importorskip("torch")
pytest.importorskip("berth.torch")

DTYPES = [torch.bool, torch.int64, torch.float16, torch.bfloat16, torch.complex64]
DTYPES += [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz]


def values(shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(0, 9, shape, generator=generator).to(dtype)


def same_bytes(a, b):
    def raw(tensor):
        return tensor.cpu().contiguous().reshape(-1).view(torch.uint8)

    return a.dtype == b.dtype and a.shape == b.shape and torch.equal(raw(a), raw(b))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("place", sorted({"cpu", BACKEND}))
def test_tensors_are_copied_and_shared(service, dtype, place):
    source = values((3, 5), dtype).to(place)
    buffer = service.allocate(source.shape, dtype).result()
    service.copy(buffer, source)
    shared = torch.from_dlpack(buffer)
    assert (shared.data_ptr(), shared.device.type) == (buffer.data_ptr(), BACKEND)
    assert same_bytes(shared, source)
    back = torch.empty_like(source)
    service.copy(back, buffer).result()
    assert same_bytes(back, source)


def test_views_are_copied_rightly_or_refused(service):
    whole = values((4, 6), torch.complex64).to(BACKEND) * 1j
    buffer = service.allocate((4, 3), "complex64").result()
    service.copy(buffer, whole[:, 2:5]).result()
    assert same_bytes(torch.from_dlpack(buffer), whole[:, 2:5])
    with pytest.raises(ValueError, match="contiguous"):
        service.copy(buffer, whole[:3, :4].T)
    with pytest.raises(ValueError, match="resolve_conj"):
        service.copy(buffer, whole[:2].conj().reshape(4, 3))
    with pytest.raises(ValueError, match="resolve_neg"):
        service.copy(buffer.view("float32"), whole.conj().imag)


def test_a_parameter_is_a_source_and_a_tensor_gives_indices(service):
    weight = torch.nn.Parameter(values((4, 2)))
    buffer = service.allocate((4, 2), "float32").result()
    order = torch.tensor([3, 1, 0, 2])
    service.copy_many(berth.CopyList().add_blocks(buffer, weight, range(4), order))
    assert same_bytes(torch.from_dlpack(buffer), weight.detach()[order])


def test_a_tensor_keeps_its_buffer_and_a_buffer_its_tensor(service):
    tensor = torch.from_dlpack(service.allocate(8).result())
    assert live_buffers(service) == 1
    del tensor
    assert eventually(lambda: live_buffers(service) == 0)

    tensor = values((8,)).to(BACKEND)
    alive = weakref.ref(tensor.untyped_storage())
    buffer = service.from_dlpack(tensor)
    del tensor
    assert alive().data_ptr() == buffer.data_ptr()
    del buffer
    assert eventually(lambda: alive() is None)


def test_a_copy_keeps_a_parameters_memory_when_its_data_is_replaced(service):
    weight = torch.nn.Parameter(values((1000,)))
    storage = weakref.ref(weight.untyped_storage())
    buffer = service.device(0).allocate(1000, "float32").result()
    with busy_stream(service.device(0)) as stream:
        service.copy(buffer, weight, after=stream)
        weight.data = torch.empty(0)
        assert storage() is not None
    assert same_bytes(torch.from_dlpack(buffer), values((1000,)))


@on_cuda
def test_cudnn_benchmark_still_needs_to_be_kept_off():
    """Fails once PyTorch can do it, so that use_allocator can stop forbidding it."""
    run_program("""
        import berth.torch, pytest, torch

        set_benchmark = torch._C._set_cudnn_benchmark
        berth.torch.use_allocator()
        set_benchmark(True)
        with pytest.raises(RuntimeError, match="cacheInfo"):
            torch.nn.Conv2d(3, 8, 3).cuda()(torch.randn(4, 3, 32, 32, device="cuda"))
    """)


@on_cuda
def test_a_copy_waits_for_pytorchs_current_stream(service):
    host = torch.zeros(MIB)
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros(MIB, device="cuda")
        torch.cuda._sleep(100_000_000)
        service.copy(host, tensor.add_(1)).result()
    assert host.eq(1).all()


def test_pinned_tensors_come_from_the_pool(service):
    source = values((4, 6), torch.bfloat16).T
    pinned = berth.torch.pin_memory(source, service=service)
    assert same_bytes(pinned, source)
    found = service.locate(pinned.data_ptr())
    assert (found.kind, found.ours) == ("pinned", True)
    assert pinned.is_pinned() == (BACKEND == "cuda")
    assert same_bytes(pinned.to(BACKEND, non_blocking=True), source)
    assert berth.torch.empty_pinned(3).dtype == torch.float32


def test_load_file_gives_what_safetensors_gives(tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    tensors = {str(dtype): values((3, 4), dtype) for dtype in DTYPES}
    tensors |= {"scalar": values(()), "empty": values((0, 2))}
    tensors["fp4"] = values((2, 4), torch.uint8).view(torch.float4_e2m1fn_x2)
    path = tmp_path / "model.safetensors"
    safetensors.save_file(tensors, path)

    for device in sorted({"cpu", BACKEND}):
        expected = safetensors.load_file(path, device)
        loaded = berth.torch.load_file(path, device)
        assert loaded.keys() == expected.keys()
        for name, tensor in expected.items():
            assert same_bytes(loaded[name], tensor), name
            assert loaded[name].device == tensor.device
    # The tensors can be written and saved again.
    loaded["scalar"] += 1
    safetensors.save_file(loaded, tmp_path / "again.safetensors")

    ours, theirs = (
        list(inspect.signature(module.load_file).parameters)
        for module in (berth.torch, safetensors)
    )
    assert ours[: len(theirs)] == theirs
    with pytest.raises(FileNotFoundError):
        berth.torch.load_file(tmp_path / "absent.safetensors")


def test_a_data_loader_forks_beside_a_service(service):
    buffer = service.allocate((2, 3), "float32").result()
    batches = torch.utils.data.DataLoader(
        values((8, 3)), batch_size=2, num_workers=2, multiprocessing_context="fork"
    )

    async def last_batch():
        for batch in batches:
            await service.copy(buffer, batch)

    asyncio.run(last_batch())
    assert same_bytes(torch.from_dlpack(buffer), values((8, 3))[6:])


def test_the_device_interface_is_whole_and_compiles():
    run_program(f"""
        import berth.torch, torch
        from torch._dynamo import device_interface as dynamo

        dynamo.init_device_reg()
        dynamo.register_interface_for_device({BACKEND!r}, berth.torch.DeviceInterface)
        interface = dynamo.get_interface_for_device({BACKEND!r})
        assert interface is berth.torch.DeviceInterface
        assert issubclass(interface, dynamo.DeviceInterface)

        assert interface.is_available() and interface.device_count() > 0
        with dynamo.DeviceGuard(interface, 0), interface.device(0):
            interface.set_device(0)
            interface.Worker.set_device(0)
            assert interface.current_device() == interface.Worker.current_device() == 0
        assert interface.get_device_properties(0).multi_processor_count > 0
        interface.get_compute_capability(0)
        assert interface.is_dtype_supported(torch.bfloat16, including_emulation=True)
        stream = interface.current_stream()
        assert isinstance(stream, torch.Stream)
        interface.set_stream(stream)
        with interface.stream(stream):
            interface.Event(enable_timing=True).record()
        assert isinstance(interface.get_raw_stream(0), int)
        buffer = berth.accelerator.service().allocate(4096, "float32", zeroed=True).result()
        assert interface.memory_allocated() == buffer.nbytes
        interface.synchronize()

        compiled = torch.compile(lambda x: x.cos() + 1, backend="aot_eager", fullgraph=True)
        assert compiled(torch.from_dlpack(buffer)).eq(2).all()
    """)


@on_cpu
def test_use_allocator_says_that_this_pytorch_has_no_cuda():
    if torch.backends.cuda.is_built():
        pytest.skip("this PyTorch has CUDA")
    with pytest.raises(RuntimeError, match="built without CUDA"):
        berth.torch.use_allocator()


@on_cuda
def test_pytorch_allocates_from_berth():
    run_program("""
        import warnings
        import berth.torch, torch

        berth.torch.use_allocator()
        tensor = torch.ones(1 << 20, device="cuda")
        assert berth.accelerator.service().locate(tensor.data_ptr()).ours
        assert berth.accelerator.memory_allocated() == 4 << 20

        # record_stream keeps the memory from the next tensor.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(200_000_000)
            total = tensor.sum()
        tensor.record_stream(side)
        del tensor
        torch.zeros(1 << 20, device="cuda")
        torch.cuda.synchronize()
        assert total.item() == 1 << 20

        with warnings.catch_warnings(record=True) as heard:
            torch.backends.cudnn.benchmark = True
        assert "stays off" in str(heard[0].message)
        torch.backends.cudnn.allow_tf32 = False
        layer, images = torch.nn.Conv2d(3, 8, 3), torch.randn(4, 3, 32, 32)
        expected = layer(images)
        result = layer.cuda()(images.cuda())
        result.sum().backward()
        torch.testing.assert_close(result.cpu(), expected, atol=1e-3, rtol=1e-3)

        try:
            torch.empty(1 << 42, device="cuda")
        except (RuntimeError, MemoryError) as error:
            assert "bytes" in str(error)
        else:
            raise AssertionError("the allocation succeeded")
    """)
