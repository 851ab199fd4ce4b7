#ifndef BERTH_WORKLOAD_TRACES_TOKEN_MODEL_H_
#define BERTH_WORKLOAD_TRACES_TOKEN_MODEL_H_

#include <chrono>
#include <cstdint>

#include "absl/status/statusor.h"
#include "workload/traces/trace.h"

namespace berth::workload {

// Traces of language-model serving count tokens. These assumptions turn a
// request's tokens into the size and lifetime of its KV cache.
struct TokenModel {
  // Llama 3.1 8B at 16 bits: keys and values, 32 layers, 8 heads of 128.
  uint64_t bytes_per_token = uint64_t{2} * 32 * 8 * 128 * 2;
  // The cache is made of whole blocks of this many tokens. At least 1.
  uint64_t block_tokens = 16;
  // How long each token keeps the cache alive. Neither may be negative.
  Nanos input_token_time = std::chrono::microseconds(100);
  Nanos output_token_time = std::chrono::milliseconds(30);
};

// InvalidArgument if the size or the duration overflows.
absl::StatusOr<TraceRequest> RequestForTokens(const TokenModel& model,
                                              Nanos arrival,
                                              uint64_t input_tokens,
                                              uint64_t output_tokens);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_TOKEN_MODEL_H_
