import importlib.util

import pytest
from support import BACKEND, run_program

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("lmcache") is None, reason="lmcache is not installed"
)

# LMCache reports its use to its makers unless it is told not to.
OFFLINE = {"LMCACHE_TRACK_USAGE": "false", "DO_NOT_TRACK": "1"}


def test_installing_berth_does_not_change_lmcaches_choice():
    run_program(
        """
        from lmcache.v1 import platform

        assert "berth" in platform._DEVICE_REGISTRY
        assert platform.current_device_spec.backend_name != "berth"
        """,
        **OFFLINE,
    )


def test_lmcache_stores_and_retrieves_a_chunk_in_memory_that_berth_pinned():
    run_program(
        f"""
        import torch
        from lmcache.inprocess.v1.cache_engine import LMCacheEngineBuilder
        from lmcache.inprocess.v1.config import LMCacheEngineConfig
        from lmcache.inprocess.v1.gpu_connector.gpu_connectors import GPUConnectorInterface
        from lmcache.inprocess.v1.metadata import LMCacheMetadata
        from lmcache.v1.platform import current_device_spec as spec

        assert (spec.backend_name, spec.device_type) == ("berth", {BACKEND!r})
        service = berth.accelerator.service()
        LAYERS, TOKENS, HEADS, HEAD = 2, 256, 4, 16
        shape = (2, LAYERS, TOKENS, HEADS * HEAD)
        cache = service.allocate(shape, "bfloat16").result()
        pinned = []

        class Connector(GPUConnectorInterface):
            def from_gpu(self, chunk, start, end, **options):
                pinned.append(service.locate(chunk.tensor.data_ptr()))
                service.copy(chunk.tensor, cache).result()

            def to_gpu(self, chunk, start, end, **options):
                service.copy(cache, chunk.tensor).result()

            def batched_from_gpu(self, chunks, starts, ends, **options):
                for chunk in zip(chunks, starts, ends):
                    self.from_gpu(*chunk)

            def batched_to_gpu(self, chunks, starts, ends, **options):
                for chunk in zip(chunks, starts, ends):
                    self.to_gpu(*chunk)

            def get_shape(self, tokens):
                return torch.Size(shape)

        config = LMCacheEngineConfig.from_defaults(
            chunk_size=TOKENS, local_cpu=True, max_local_cpu_size=0.02
        )
        metadata = LMCacheMetadata(
            "model", 1, 1, 0, 0, torch.bfloat16, (LAYERS, 2, TOKENS, HEADS, HEAD)
        )
        engine = LMCacheEngineBuilder.get_or_create(
            "test", config, metadata, Connector(), lambda *_: None, lambda value, _: value
        )
        engine.post_init()

        keys_and_values, tokens = torch.randn(shape).bfloat16(), torch.arange(TOKENS)
        service.copy(cache, keys_and_values).result()
        engine.store(tokens)
        assert [(found.kind, found.ours) for found in pinned] == [("pinned", True)]
        service.fill(cache, 0).result()
        assert engine.retrieve(tokens).all()
        assert torch.equal(torch.from_dlpack(cache).cpu(), keys_and_values)
        LMCacheEngineBuilder.destroy("test")

        own = torch.empty(1 << 20, dtype=torch.uint8)
        assert spec.is_pin_supported and spec.pin_memory(own.data_ptr(), len(own))
        assert service.locate(own.data_ptr()).kind == "pinned"
        assert not spec.pin_memory(own.data_ptr() + 4096, len(own))
        assert spec.unpin_memory(own.data_ptr()) and not spec.unpin_memory(own.data_ptr())
        assert service.locate(own.data_ptr()).kind == "ordinary"
        """,
        LMCACHE_DEVICE_BACKEND="berth",
        **OFFLINE,
    )
