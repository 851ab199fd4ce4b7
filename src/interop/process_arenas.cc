#include "interop/process_arenas.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "allocators/arena_access.h"
#include "backend/joint_fence.h"
#include "berth/reason.h"
#include "core/errors.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "service/access.h"

namespace berth::internal {
namespace {

// A dummy stream for Reuse::kAfterAllWork. That mode reuses memory only once no
// GPU work can touch it, so all real streams can share this stream's cache.
StreamView AnyStream() {
  static int unique_address = 0;
  return {&unique_address, "any stream"};
}

absl::StatusOr<std::string> DeviceList(int gpu) {
  const char* const limit = std::getenv("BERTH_ALLOCATOR_LIMIT");
  if (limit == nullptr || *limit == '\0') return absl::StrCat("cuda:", gpu);
  const absl::StatusOr<uint64_t> bytes = ParseSize(limit);
  if (bytes.ok()) return absl::StrCat("cuda:", gpu, "=", *bytes);
  return absl::InvalidArgumentError(
      absl::StrCat("BERTH_ALLOCATOR_LIMIT: ", bytes.status().message()));
}

}  // namespace

struct ProcessArenas::Gpu {
  // Frees `pointers` and `unfenced` once all the work now on the GPU is over.
  absl::Status FreeAfterAllWork(std::vector<void*> pointers);
  absl::Status FreeAfterStreams(void* pointer,
                                const std::vector<StreamView>& streams);

  Service service;
  const std::shared_ptr<DeviceHandle> handle;
  Arena arena{service.device(0)};

  std::mutex unfenced_mutex = {};
  // Pointers whose free is deferred because no fence (a GPU event) could be
  // recorded, as during a graph capture.
  std::vector<void*> unfenced = {};
};

absl::Status ProcessArenas::Gpu::FreeAfterAllWork(std::vector<void*> pointers) {
  if (handle->info.forked()) return ForkedError();
  std::unique_lock lock(unfenced_mutex);
  pointers.insert(pointers.end(), unfenced.begin(), unfenced.end());
  unfenced.clear();
  lock.unlock();
  if (pointers.empty()) return absl::OkStatus();

  absl::StatusOr<std::unique_ptr<Fence>> recorded =
      handle->info.processor->CaptureAll();
  if (!recorded.ok()) {
    lock.lock();
    unfenced.insert(unfenced.end(), pointers.begin(), pointers.end());
    return Annotate(recorded.status(), "the free is put off until the next");
  }
  JointFence fence;
  fence.Add(*std::move(recorded));
  absl::Status status;
  for (void* const pointer : pointers) {
    status.Update(
        ArenaAccess::FreeAfter(arena, pointer, AnyStream(), fence.Copy()));
  }
  return status;
}

absl::Status ProcessArenas::Gpu::FreeAfterStreams(
    void* pointer, const std::vector<StreamView>& streams) {
  const int ordinal = handle->info.processor->properties().ordinal;
  JointFence fence;
  for (const StreamView stream : streams) {
    // Name the GPU, as PyTorch may free while another device is current.
    const StreamView on_gpu(stream.handle(), "cuda", ordinal);
    BERTH_ASSIGN_OR_RETURN(std::unique_ptr<Fence> part, handle->CallDriver([&] {
      return handle->info.processor->Capture(on_gpu);
    }));
    fence.Add(std::move(part));
  }
  return ArenaAccess::FreeAfter(arena, pointer, streams.front(), fence.Copy());
}

ProcessArenas& ProcessArenas::Get() {
  static auto* const arenas = new ProcessArenas();
  return *arenas;
}

void ProcessArenas::SetOptions(Options options) {
  const std::lock_guard lock(open_mutex_);
  options_ = std::move(options);
}

absl::StatusOr<const Service*> ProcessArenas::ServiceOf(int gpu) {
  BERTH_ASSIGN_OR_RETURN(Gpu* const opened, Open(gpu));
  return &opened->service;
}

absl::StatusOr<void*> ProcessArenas::Allocate(int gpu, size_t bytes,
                                              StreamView stream, Reuse reuse) {
  // PyTorch's own allocator aligns to this, and its kernels may count on it.
  constexpr size_t kAlignment = 512;
  if (bytes == 0) return nullptr;
  BERTH_ASSIGN_OR_RETURN(Gpu* const opened, Open(gpu));
  if (reuse == Reuse::kAfterAllWork) {
    DeviceHandle& handle = *opened->handle;
    BERTH_RETURN_IF_ERROR(handle.CallDriver(
        [&] { return handle.info.processor->CheckNotCapturing(stream); }));
    stream = AnyStream();
  }
  absl::StatusOr<void*> pointer =
      opened->arena.Allocate(bytes, stream, kAlignment);
  if (!absl::IsResourceExhausted(pointer.status()) ||
      ReasonOf(pointer.status()) == Reason::kNeverFits)
    return pointer;
  // Like PyTorch's own allocator, wait for pending frees before giving up.
  opened->FreeAfterAllWork({}).IgnoreError();
  ArenaAccess::AwaitEarlierFrees(opened->arena);
  return opened->arena.Allocate(bytes, stream, kAlignment);
}

absl::Status ProcessArenas::EmptyCaches() {
  absl::Status status;
  for (Gpu* const opened : gpus_) {
    if (opened == nullptr) continue;
    status.Update(opened->FreeAfterAllWork({}));
    ArenaAccess::AwaitEarlierFrees(opened->arena);
    opened->arena.Trim();
    status.Update(opened->service.device(0).EmptyCache().Get());
  }
  return status;
}

absl::StatusOr<ProcessArenas::Gpu*> ProcessArenas::Open(int gpu) {
  if (Gpu* const opened = Opened(gpu)) return opened;
  if (gpu < 0 || gpu >= kMaxGpus) {
    return absl::OutOfRangeError(absl::StrFormat(
        "the GPU is %d, and must be from 0 to %d", gpu, kMaxGpus - 1));
  }
  const std::lock_guard lock(open_mutex_);
  if (Gpu* const opened = Opened(gpu)) return opened;
  BERTH_ASSIGN_OR_RETURN(options_.devices, DeviceList(gpu));
  BERTH_ASSIGN_OR_RETURN(Service service, Service::Start(options_));
  BERTH_ASSIGN_OR_RETURN(std::shared_ptr<DeviceHandle> handle,
                         Access::HandleOf(service.device(0)));
  // PyTorch and CuPy call cudaDeviceEnablePeerAccess, which does not cover
  // Berth's memory. Grant peer access first, as only later mappings get it.
  handle->info.processor->GrantAccessToAllPeers();
  gpus_[gpu] = new Gpu{std::move(service), std::move(handle)};
  return Opened(gpu);
}

Arena* ProcessArenas::Find(int gpu) const {
  Gpu* const opened = Opened(gpu);
  return opened != nullptr ? &opened->arena : nullptr;
}

void ProcessArenas::RecordStream(void* pointer, StreamView stream) {
  if (pointer == nullptr) return;
  const std::lock_guard lock(recorded_mutex_);
  std::vector<StreamView>& streams = recorded_[pointer];
  if (std::ranges::count(streams, stream) == 0) streams.push_back(stream);
  any_recorded_ = true;
}

absl::Status ProcessArenas::Free(int gpu, void* pointer, StreamView stream,
                                 Reuse reuse) {
  if (pointer == nullptr) return absl::OkStatus();
  Gpu* const opened = Opened(gpu);
  if (opened == nullptr) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "cannot free %p: nothing was allocated on GPU %d", pointer, gpu));
  }
  std::vector<StreamView> streams = TakeRecordedStreams(pointer);
  if (reuse == Reuse::kAfterAllWork) return opened->FreeAfterAllWork({pointer});
  absl::Status status;
  if (streams.empty()) {
    status = opened->arena.Free(pointer, stream);
  } else {
    streams.push_back(stream);
    status = opened->FreeAfterStreams(pointer, streams);
  }
  // Do not retry after InvalidArgument, which means a bad pointer, or a
  // capturing stream, whose graph may use the memory in every replay.
  if (status.ok() || absl::IsInvalidArgument(status)) return status;
  // A stream call failed and the caller will not retry, so wait for all work.
  return opened->FreeAfterAllWork({pointer});
}

ProcessArenas::Gpu* ProcessArenas::Opened(int gpu) const {
  return gpu >= 0 && gpu < kMaxGpus ? gpus_[gpu].load() : nullptr;
}

std::vector<StreamView> ProcessArenas::TakeRecordedStreams(void* pointer) {
  if (!any_recorded_) return {};
  const std::lock_guard lock(recorded_mutex_);
  auto node = recorded_.extract(pointer);
  any_recorded_ = !recorded_.empty();
  if (node.empty()) return {};
  return std::move(node.mapped());
}

}  // namespace berth::internal
