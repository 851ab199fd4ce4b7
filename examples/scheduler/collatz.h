// The work of a job: each number becomes the length of its Collatz sequence.

#ifndef BERTH_EXAMPLES_SCHEDULER_COLLATZ_H_
#define BERTH_EXAMPLES_SCHEDULER_COLLATZ_H_

#include <absl/status/statusor.h>
#include <berth/stream_view.h>

#include <cstdint>
#include <span>

namespace berth {
class Device;
}  // namespace berth

#ifdef __CUDACC__
#define HOST_AND_DEVICE __host__ __device__
#else
#define HOST_AND_DEVICE
#endif

HOST_AND_DEVICE inline uint32_t CollatzSteps(uint64_t number) {
  uint32_t steps = 0;
  for (; number > 1; ++steps) {
    number = number % 2 == 0 ? number / 2 : 3 * number + 1;
  }
  return steps;
}

// Starts the kernel on a CUDA GPU's memory, and returns the stream that it runs
// on, which lasts as long as the process. Thread-safe.
absl::StatusOr<berth::StreamView> LaunchCollatz(int ordinal,
                                                std::span<uint32_t> numbers);
// The same, on a device of the opencl back end.
absl::StatusOr<berth::StreamView> LaunchCollatzOnOpenCl(
    const berth::Device& device, std::span<uint32_t> numbers);

#endif  // BERTH_EXAMPLES_SCHEDULER_COLLATZ_H_
