#include "bench/gpu/peer_allocators.h"

#include <dlfcn.h>

#include <limits>

#include "bench/gpu/rmm_module.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

class PeerAllocator : public TimedAllocator {
 public:
  explicit PeerAllocator(const DirectGpu& gpu) : gpu_(gpu) {}

  absl::Status BindThisThread() override { return gpu_.BindThisThread(); }
  absl::Status Synchronize() override { return gpu_.WaitForStreams(); }

 protected:
  const DirectGpu& gpu() const { return gpu_; }

 private:
  const DirectGpu& gpu_;
};

class PlainAllocator final : public PeerAllocator {
 public:
  using PeerAllocator::PeerAllocator;

  absl::StatusOr<void*> Allocate(size_t /*thread*/, size_t bytes) override {
    CUdeviceptr address = 0;
    BERTH_RETURN_IF_ERROR(BERTH_CU(gpu(), cuMemAlloc, &address, bytes));
    return Pointer(address);
  }
  absl::Status Free(size_t /*thread*/, void* pointer,
                    size_t /*bytes*/) override {
    return BERTH_CU(gpu(), cuMemFree, DeviceAddress(pointer));
  }
};

class AsyncAllocator final : public PeerAllocator {
 public:
  using PeerAllocator::PeerAllocator;

  absl::StatusOr<void*> Allocate(size_t thread, size_t bytes) override {
    CUdeviceptr address = 0;
    BERTH_RETURN_IF_ERROR(BERTH_CU(gpu(), cuMemAllocAsync, &address, bytes,
                                   gpu().stream(thread)));
    return Pointer(address);
  }
  absl::Status Free(size_t thread, void* pointer, size_t /*bytes*/) override {
    return BERTH_CU(gpu(), cuMemFreeAsync, DeviceAddress(pointer),
                    gpu().stream(thread));
  }
};

class RmmAllocator final : public PeerAllocator {
 public:
  RmmAllocator(const DirectGpu& gpu, const RmmModule& rmm, void* pool)
      : PeerAllocator(gpu), rmm_(rmm), pool_(pool, rmm.destroy) {}

  absl::StatusOr<void*> Allocate(size_t thread, size_t bytes) override {
    void* const data = rmm_.allocate(pool_.get(), gpu().stream(thread), bytes);
    if (data == nullptr) return absl::InternalError("RMM could not allocate");
    return data;
  }
  absl::Status Free(size_t thread, void* pointer, size_t bytes) override {
    rmm_.free(pool_.get(), gpu().stream(thread), pointer, bytes);
    return absl::OkStatus();
  }

 private:
  const RmmModule& rmm_;
  const std::unique_ptr<void, void (*)(void*)> pool_;
};

}  // namespace

MaybeAllocator MakePlainAllocator(const DirectGpu& gpu) {
  return std::make_unique<PlainAllocator>(gpu);
}

MaybeAllocator MakeAsyncAllocator(const DirectGpu& gpu) {
  if (gpu.driver().cuDeviceGetDefaultMemPool != nullptr) {
    CUmemoryPool pool = nullptr;
    BERTH_RETURN_IF_ERROR(
        BERTH_CU(gpu, cuDeviceGetDefaultMemPool, &pool, gpu.device()));
    cuuint64_t kept_bytes = std::numeric_limits<cuuint64_t>::max();
    BERTH_RETURN_IF_ERROR(BERTH_CU(gpu, cuMemPoolSetAttribute, pool,
                                   CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                                   &kept_bytes));
  }
  return std::make_unique<AsyncAllocator>(gpu);
}

MaybeAllocator MakeRmmAllocator(const DirectGpu& gpu, size_t initial_bytes) {
  // The library is never closed, because it contains a CUDA runtime.
  void* const library = dlopen(kRmmLibrary, RTLD_NOW | RTLD_LOCAL);
  const void* const symbol =
      library == nullptr ? nullptr : dlsym(library, kRmmSymbol);
  if (symbol == nullptr) return absl::UnimplementedError(dlerror());
  if (gpu.fake()) return absl::UnimplementedError("it needs a real driver");
  const auto& rmm = *static_cast<const RmmModule*>(symbol);
  void* const pool = rmm.create(initial_bytes);
  if (pool == nullptr) return absl::UnimplementedError("it could not start");
  return std::make_unique<RmmAllocator>(gpu, rmm, pool);
}

}  // namespace berth::bench
