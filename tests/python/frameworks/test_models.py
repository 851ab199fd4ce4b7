"""Three models share a device that holds only one of them at a time."""

import asyncio
import os
import re
from pathlib import Path

import pytest
from support import BACKEND, MIB, devices, run_program

import berth

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
hub = pytest.importorskip("huggingface_hub")

# Each model's name on the hub, and its class.
MODELS = {
    "distilbert/distilgpt2": "GPT2LMHeadModel",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": (
        "DistilBertForSequenceClassification"
    ),
    "google-t5/t5-small": "T5ForConditionalGeneration",
}
DEVICE_MIB = 400


def download(name):
    try:
        return Path(
            hub.snapshot_download(
                name, allow_patterns=["config.json", "model.safetensors"]
            )
        )
    except OSError as error:
        if os.environ.get("BERTH_TEST_REQUIRE_PACKAGES"):
            raise
        pytest.skip(f"cannot download {name}: {error}")


def generate(model_class, folder):
    """For a machine that cannot reach the hub: the same model, with random weights."""
    torch.manual_seed(0)
    layers = {"n_layer": 6} if model_class is transformers.GPT2LMHeadModel else {}
    config = model_class.config_class(decoder_start_token_id=0, **layers)
    model_class(config).save_pretrained(folder)
    return folder


@pytest.fixture
def folders(tmp_path):
    classes = {name: getattr(transformers, MODELS[name]) for name in MODELS}
    if os.environ.get("HF_HUB_OFFLINE") == "1":
        return {c: generate(c, tmp_path / c.__name__) for c in classes.values()}
    return {model_class: download(name) for name, model_class in classes.items()}


@torch.inference_mode()
def answer(model, seed):
    generator = torch.Generator().manual_seed(seed)
    tokens = torch.randint(5, 20_000, (2, 12), generator=generator).to(BACKEND)
    extra = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    return model(tokens, **extra).logits.cpu()


async def load(service, model_class, folder):
    weights = await service.load(folder, spillable=True)
    tensors = {name: torch.from_dlpack(b.unmanaged()) for name, b in weights.items()}
    with await service.make_resident(weights):
        model = model_class.from_pretrained(
            None,
            config=model_class.config_class.from_pretrained(folder),
            state_dict=tensors,
            device_map=BACKEND,
        )
    addresses = {buffer.data_ptr() for buffer in weights.values()}
    assert all(weight.data_ptr() in addresses for weight in model.parameters())
    return model, weights


@pytest.mark.timeout(600)
def test_each_output_equals_the_stock_models(folders):
    seeds = range(3)
    expected = []
    for model_class, folder in folders.items():
        stock = model_class.from_pretrained(folder).to(BACKEND)
        expected += [answer(stock, seed) for seed in seeds]

    async def request(service, model, weights, seed):
        await asyncio.sleep(0)
        with await service.make_resident(weights, wait=300):
            return await asyncio.to_thread(answer, model, seed)

    async def serve(service):
        models = [await load(service, *entry) for entry in folders.items()]
        sizes = sorted(sum(b.nbytes for b in weights.values()) for _, weights in models)
        assert sizes[0] + sizes[1] > DEVICE_MIB * MIB
        # Interleaved, so that each request needs another model than the last.
        tasks = {
            (number, seed): asyncio.create_task(request(service, *model, seed))
            for seed in seeds
            for number, model in enumerate(models)
        }
        return [await tasks[key] for key in sorted(tasks)]

    with berth.Service(devices(1, f"{DEVICE_MIB}MiB")) as service:
        outputs = asyncio.run(serve(service))
        stats = service.device(0).memory_stats().result()
    for output, stock_output in zip(outputs, expected, strict=True):
        assert torch.equal(output, stock_output)
    assert stats.reserved_bytes.peak <= DEVICE_MIB * MIB
    assert stats.spill.copied_in_bytes > 2 * DEVICE_MIB * MIB
    # The weights are read from their files again, and need no host copy.
    assert stats.spill.copied_out_bytes == 0


@pytest.mark.timeout(600)
def test_the_readmes_example():
    readme = os.environ.get("BERTH_README")
    if not readme:
        pytest.skip("needs BERTH_README")
    (code,) = re.findall(r"```python\n(.*?)```", Path(readme).read_text(), re.DOTALL)
    lines = run_program(code, timeout=500).stdout.splitlines()
    assert len([line for line in lines if line.startswith("The capital of")]) == 2
