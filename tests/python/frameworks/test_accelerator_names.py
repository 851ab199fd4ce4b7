"""berth.accelerator beside the modules whose names it has."""

import inspect
import re

import pytest
from support import BACKEND

from berth import accelerator

# PyTorch has deprecated these, and TensorPlay never had them.
LEFT_OUT = {"current_device_idx", "set_device_idx"}


def parameters(function):
    return [
        # Callers cannot use the name of a positional-only parameter.
        (None if one.kind == one.POSITIONAL_ONLY else one.name, one.default)
        for one in inspect.signature(function).parameters.values()
    ]


@pytest.mark.parametrize(
    "name",
    [
        "torch.accelerator",
        "torch.accelerator.memory",
        "torch.accelerator.random",
        "torch.accelerator.graphs",
        "tensorplay.accelerator",
    ],
)
def test_every_public_name_takes_the_same_arguments(name):
    theirs = pytest.importorskip(name)
    ours = accelerator
    for part in name.split(".")[2:]:
        ours = getattr(ours, part)
    for member in set(theirs.__all__) - LEFT_OUT:
        if inspect.ismodule(getattr(theirs, member)):
            assert inspect.ismodule(getattr(ours, member))
            continue
        wanted, given = (parameters(getattr(one, member)) for one in (theirs, ours))
        assert len(given) >= len(wanted), member
        for (keyword, default), (our_keyword, our_default) in zip(wanted, given):
            assert keyword in (None, our_keyword), member
            assert default == our_default, member


def test_a_graph_has_pytorchs_methods():
    graphs = pytest.importorskip("torch.accelerator.graphs")
    methods = {name for name in vars(graphs.Graph) if not name.startswith("_")}
    assert "replay" in methods
    assert methods <= set(dir(accelerator.Graph))


def test_memory_stats_has_every_key_that_pytorch_documents():
    torch = pytest.importorskip("torch")
    documented = re.findall(
        r'- ``"([\w.{},]+)"``', torch.accelerator.memory_stats.__doc__
    )
    assert len(documented) > 10
    keys = accelerator.memory_stats()
    for pattern in documented:
        # PyTorch's documentation says "allocated" for its key "allocation".
        name, *choices = pattern.replace("allocated.", "allocation.", 1).split(".")
        expected = [name]
        for choice in choices:
            expected = [f"{a}.{b}" for a in expected for b in choice[1:-1].split(",")]
        assert set(expected) <= keys.keys()


def test_pytorchs_objects_are_understood():
    torch = pytest.importorskip("torch")
    current = accelerator.current_accelerator()
    assert current == torch.device(BACKEND) == torch.device(current)
    assert torch.empty(1, device=current).device.type == current.type
    accelerator.set_device_index(torch.device(BACKEND, 0))
    with pytest.raises(ValueError, match="doesn't match the current accelerator"):
        accelerator.synchronize(torch.device("meta"))
    assert torch.bfloat16 in accelerator.get_device_capability()["supported_dtypes"]
