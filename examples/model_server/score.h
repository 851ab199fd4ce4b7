// Stands in for a model's forward pass: a sum that depends on every weight, on
// its position, and on the request's prompt.

#ifndef BERTH_EXAMPLES_MODEL_SERVER_SCORE_H_
#define BERTH_EXAMPLES_MODEL_SERVER_SCORE_H_

#include <absl/status/status.h>

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define HOST_AND_DEVICE __host__ __device__
#else
#define HOST_AND_DEVICE
#endif

// Berth aligns each tensor to 256 bytes, so it can be read in 8-byte words.
struct Weights {
  const uint8_t* data;
  size_t bytes;
};

// The part of a tensor's score that comes from every `step`th word from `first`
// on. The parts are added modulo 2^64, and so in any order.
HOST_AND_DEVICE inline uint64_t Score(Weights weights, uint64_t prompt,
                                      size_t first = 0, size_t step = 1) {
  const auto* const words = reinterpret_cast<const uint64_t*>(weights.data);
  const size_t count = weights.bytes / sizeof(uint64_t);
  uint64_t sum = 0;
  for (size_t i = first; i < count; i += step) sum += words[i] * (2 * i + 1);
  for (size_t i = count * sizeof(uint64_t) + first; i < weights.bytes;
       i += step)
    sum += weights.data[i] * (2 * i + 1);
  return sum * prompt;
}

// Queues a kernel on `stream`, a cudaStream_t of GPU `ordinal`, that adds the
// tensor's score to `*total`.
absl::Status LaunchScore(int ordinal, void* stream, Weights weights,
                         uint64_t prompt, uint64_t* total);

#endif  // BERTH_EXAMPLES_MODEL_SERVER_SCORE_H_
