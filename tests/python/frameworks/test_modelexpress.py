import inspect

import pytest
from support import BACKEND

import berth

accelerators = pytest.importorskip("modelexpress.accelerators")
torch = pytest.importorskip("torch")
backend = pytest.importorskip("berth.modelexpress").BerthAcceleratorBackend()


def test_the_protocol_is_satisfied():
    members = {
        name: member
        for name, member in vars(accelerators.AcceleratorBackend).items()
        if not name.startswith("_")
    }
    assert "supports_gds" in members
    for name, member in members.items():
        ours = getattr(type(backend), name)
        if isinstance(member, property):
            assert isinstance(getattr(backend, name), str)
        else:
            parameters = [list(inspect.signature(f).parameters) for f in (member, ours)]
            assert parameters[0] == parameters[1]


def test_the_flags_are_the_devices():
    can = berth.accelerator.get_device().properties.capabilities
    assert backend.nixl_mem_type == {"cpu": "DRAM", "cuda": "VRAM"}[BACKEND]
    assert (
        backend.supports_rdma_p2p() == backend.supports_pool_reg() == can.gpudirect_rdma
    )
    assert backend.supports_gds() == can.gpudirect_storage
    assert backend.supports_vmm() == (BACKEND == "cuda" and can.virtual_memory)


def test_modelexpress_finds_a_models_tensors_with_it():
    from modelexpress.tensor_utils import collect_module_tensors

    backend.set_device(0)
    device = backend.torch_device(backend.current_device())
    model = torch.nn.Sequential(
        torch.nn.Linear(2, 2, device=device), torch.nn.Linear(2, 2, device="meta")
    )
    backend.synchronize()
    backend.empty_cache()
    found = collect_module_tensors(model, accelerator_backend=backend)
    assert found.keys() == {"0.weight", "0.bias"}
