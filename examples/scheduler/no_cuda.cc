// Stands in for collatz.cu in a build without the CUDA Toolkit.

#include "collatz.h"

absl::StatusOr<berth::StreamView> LaunchCollatz(
    int /*ordinal*/, std::span<uint32_t> /*numbers*/) {
  return absl::UnimplementedError("this program was built without CUDA");
}
