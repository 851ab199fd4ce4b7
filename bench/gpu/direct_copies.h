#ifndef BERTH_BENCH_GPU_DIRECT_COPIES_H_
#define BERTH_BENCH_GPU_DIRECT_COPIES_H_

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "bench/copies.h"
#include "bench/gpu/gpu.h"

namespace berth::bench {

// The baseline: copies made by direct driver calls, in memory from the driver.
// The DirectGpu must outlive this.
class DirectCopies : public Copies {
 public:
  // Allocates both buffers, and fills the source.
  static absl::StatusOr<DirectCopies> Create(const DirectGpu& gpu,
                                             const CopyShape& shape);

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
  DirectCopies(const DirectGpu& gpu, const CopyShape& shape, Memory host,
               Memory device);

  const DirectGpu* gpu_;
  Memory host_;
  Memory device_;
  // The arguments of cuMemcpyBatchAsync, built in advance so as not to be
  // timed.
  std::vector<CUdeviceptr> destinations_;
  std::vector<CUdeviceptr> sources_;
  std::vector<size_t> sizes_;
};

}  // namespace berth::bench

#endif  // BERTH_BENCH_GPU_DIRECT_COPIES_H_
