// Measures allocation rates, of Berth or of any other allocator.

#ifndef BERTH_BENCH_ALLOCATION_H_
#define BERTH_BENCH_ALLOCATION_H_

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "bench/device_access.h"
#include "bench/settings.h"
#include "berth/berth.h"

namespace berth::bench {

// A synchronous allocator. `thread` counts from 0, and picks a stream.
class TimedAllocator {
 public:
  virtual ~TimedAllocator() = default;

  // Called on each thread before it allocates.
  virtual absl::Status BindThisThread() { return absl::OkStatus(); }
  virtual absl::StatusOr<void*> Allocate(size_t thread, size_t bytes) = 0;
  virtual absl::Status Free(size_t thread, void* pointer, size_t bytes) = 0;
  // Waits until any stream may use what has been allocated.
  virtual absl::Status Synchronize() { return absl::OkStatus(); }
};

// One Arena for all threads. The streams must outlive it.
class ArenaAllocator final : public TimedAllocator {
 public:
  ArenaAllocator(const Device& device, std::vector<StreamView> streams)
      : arena_(device), streams_(std::move(streams)) {}

  absl::StatusOr<void*> Allocate(size_t thread, size_t bytes) override {
    return arena_.Allocate(bytes, streams_[thread]);
  }
  absl::Status Free(size_t thread, void* pointer, size_t /*bytes*/) override {
    return arena_.Free(pointer, streams_[thread]);
  }

 private:
  Arena arena_;
  const std::vector<StreamView> streams_;
};

struct RawBuffer {
  std::byte* data = nullptr;
  size_t bytes = 0;
};

// DataLoss if two buffers overlap, or one's last bytes do not read back as
// written.
absl::Status CheckBuffers(std::vector<RawBuffer> buffers,
                          const DeviceAccess& access);

// Bounds for sizes that are drawn from a log-uniform distribution.
struct SizeRange {
  size_t smallest;
  size_t largest;
};
SizeRange MixedSizes(const Settings& settings);
SizeRange LargeSizes(const Settings& settings);

// Each thread keeps `live` buffers, and `pairs` times replaces one at random.
struct Churn {
  std::string name() const;

  size_t threads = 1;
  size_t live = 1;
  size_t pairs = 0;
  SizeRange sizes = {};
};

// The workloads of the arena rows: 1 and 8 threads, few and many live buffers.
std::vector<Churn> ArenaChurns(const Settings& settings);

// Millions of allocate-and-free pairs a second, over all threads. Afterwards it
// checks the buffers that are live.
absl::StatusOr<double> ChurnRate(const Settings& settings, const Churn& churn,
                                 TimedAllocator& allocator,
                                 const DeviceAccess& access);

// How many requests MessageRate has in flight.
inline constexpr size_t kAllocationsInFlight = 32;

// As ChurnRate, for large buffers from the asynchronous Allocate. Each is freed
// once its reply is read. With `placed` the service chooses the device.
absl::StatusOr<double> MessageRate(const Settings& settings,
                                   const Service& service, bool placed,
                                   const DeviceAccess& access);

}  // namespace berth::bench

#endif  // BERTH_BENCH_ALLOCATION_H_
