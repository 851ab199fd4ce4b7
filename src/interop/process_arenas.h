#ifndef BERTH_INTEROP_PROCESS_ARENAS_H_
#define BERTH_INTEROP_PROCESS_ARENAS_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/arena.h"
#include "berth/service.h"
#include "berth/stream_view.h"

namespace berth::internal {

// The state behind the C entry points: an arena for each GPU that is used. Each
// arena has its own service, so that unused GPUs get no context. Thread-safe.
class ProcessArenas {
 public:
  // When freed memory may be handed out again.
  enum class Reuse : uint8_t {
    // Once all the work that was queued at the free has finished.
    kAfterAllWork,
    // Only on the allocation's stream, and once the streams that were given to
    // RecordStream have finished the work that was queued at the free.
    kInStreamOrder,
  };

  // Never destroyed, as Python may free tensors after static destructors run.
  static ProcessArenas& Get();

  // The options, other than `devices`, for the services that start from now on.
  void SetOptions(Options options);
  // The service whose one device is `gpu`. Starts it on first use.
  absl::StatusOr<const Service*> ServiceOf(int gpu);

  // Starts the GPU's service on first use. A failed start is retried next time.
  absl::StatusOr<void*> Allocate(int gpu, size_t bytes, StreamView stream,
                                 Reuse reuse);
  // Null if the GPU has not been opened.
  Arena* Find(int gpu) const;

  // Makes the Free of `pointer` wait for `stream` as well.
  void RecordStream(void* pointer, StreamView stream);
  absl::Status Free(int gpu, void* pointer, StreamView stream, Reuse reuse);

  // Waits for pending frees, and returns every GPU's idle memory to the driver.
  absl::Status EmptyCaches();

 private:
  static constexpr int kMaxGpus = 256;

  struct Gpu;

  ProcessArenas() = default;

  absl::StatusOr<Gpu*> Open(int gpu);
  Gpu* Opened(int gpu) const;
  std::vector<StreamView> TakeRecordedStreams(void* pointer);

  std::mutex open_mutex_;
  // The hooks alone never copy, and loading the copy kernel would wait for the
  // application's running kernels.
  Options options_ = {.copy_kernel = false, .staging_threads = 1};
  std::array<std::atomic<Gpu*>, kMaxGpus> gpus_ = {};

  std::mutex recorded_mutex_;
  absl::flat_hash_map<void*, std::vector<StreamView>> recorded_;
  // Lets Free skip `recorded_mutex_` while `recorded_` is empty.
  std::atomic<bool> any_recorded_ = false;
};

}  // namespace berth::internal

#endif  // BERTH_INTEROP_PROCESS_ARENAS_H_
