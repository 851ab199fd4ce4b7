// What nvcc defines for --default-stream per-thread.
#define CUDA_API_PER_THREAD_DEFAULT_STREAM 1

#include "berth/arena.h"
#include "support/service_test.h"

namespace berth::test {
namespace {

using PerThreadStreamTest = ServiceTest;

TEST_F(PerThreadStreamTest, AnArenaRefusesStreamZero) {
  StartWith({.devices = "cpu=64MiB"});
  Arena arena(device());
  const Stream named = Must(Stream::Wrap(device()));
  void* const pointer = Must(arena.Allocate(kKiB, named));
  const auto refused =
      StatusIs(Code::kInvalidArgument, HasSubstr("per-thread"));
  for (const StreamView zero : {StreamView(), StreamView(nullptr)}) {
    EXPECT_THAT(arena.Allocate(kKiB, zero), refused);
    EXPECT_THAT(arena.Free(pointer, zero), refused);
  }
  EXPECT_OK(arena.Free(pointer, named));
}

}  // namespace
}  // namespace berth::test
