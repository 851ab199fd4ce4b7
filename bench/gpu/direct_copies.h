#ifndef BERTH_BENCH_GPU_DIRECT_COPIES_H_
#define BERTH_BENCH_GPU_DIRECT_COPIES_H_

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "bench/copies.h"
#include "bench/gpu/gpu.h"

namespace berth::bench {

// Copies in the driver's own memory, made by direct calls. The GPU must outlive
// it.
class DirectCopies : public Copies {
 public:
  // With the source filled.
  static absl::StatusOr<DirectCopies> Create(const Gpu& gpu,
                                             const Shape& shape);

  absl::Status Enqueue(size_t block, CUstream stream) const;
  absl::Status CopyAndWait(size_t block, CUstream stream) const;

  // These copy every block and wait: by a blocking call each, by a loop over
  // `streams` streams, and by batch calls of at most `cap` entries.
  absl::Status CopyBlocking() const;
  absl::Status CopyByLoop(size_t streams) const;
  absl::Status CopyByBatches(size_t cap);

  // One thread's part of `traffic`, on a stream of its own, which it
  // synchronizes after every `in_flight` copies.
  absl::Status Send(const Traffic& traffic, size_t thread) const;

 private:
  DirectCopies(const Gpu& gpu, const Shape& shape, Memory host, Memory device);

  const Gpu* gpu_;
  Memory host_;
  Memory device_;
  // The batch call's arguments, made outside the clock.
  std::vector<CUdeviceptr> destinations_;
  std::vector<CUdeviceptr> sources_;
  std::vector<size_t> sizes_;
};

}  // namespace berth::bench

#endif  // BERTH_BENCH_GPU_DIRECT_COPIES_H_
