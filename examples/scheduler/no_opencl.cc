// Stands in for collatz_opencl.cc in a build without OpenCL.

#include "collatz.h"

absl::StatusOr<berth::StreamView> LaunchCollatzOnOpenCl(
    const berth::Device& /*device*/, std::span<uint32_t> /*numbers*/) {
  return absl::UnimplementedError("this program was built without OpenCL");
}
