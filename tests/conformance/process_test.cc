// What a forked child can do with its parent's service.

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "conformance/conformance.h"
#include "support/fork.h"

namespace berth::test {
namespace {

using ProcessTest = Conformance;

TEST_F(ProcessTest, AForkedChildIsRefusedAndTheParentGoesOn) {
  SKIP_UNLESS_FORK_IS_SAFE();
  Start(2, 64 * kMiB);
  DeviceRef<uint8_t> buffer = DevicePattern(kMiB, 1);
  PinnedBuf<uint8_t> host = Pinned(kMiB);
  std::optional<Arena> arena(device());
  ASSERT_OK(arena->Allocate(1));
  absl::StatusOr<Stream> stream = Stream::Create(device());
  ASSERT_EQ(stream.ok(), can().streams) << stream.status();
  if (stream.ok()) {
    ASSERT_OK(stream->Call([] {}));
  }
  Subscription subscription = Must(service().Subscribe([](auto) {}));
  const DeviceRef<uint8_t> in_the_way = OnDevice(1, 1);
  auto pending = device(1).Allocate<uint8_t>(64 * kMiB, {.wait = kLongWait});
  const std::string name = device().properties().name;

  // Keeps the service busy, so that some forks happen while its locks are held.
  std::jthread busy([this](const std::stop_token& stop) {
    while (!stop.stop_requested())
      EXPECT_OK(service().Copy(OnDevice(64), Pinned(64)).Get());
  });
  for (int round = 0; round < 10; ++round) {
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child != 0) {
      int outcome = -1;
      waitpid(child, &outcome, 0);
      ASSERT_EQ(outcome, 0);
      continue;
    }
    const auto refused =
        StatusIs(Code::kFailedPrecondition, HasSubstr("forked"));
    const auto expect_refused = [&](auto future) {
      EXPECT_TRUE(future.ready());
      future.Cancel();
      EXPECT_THAT(future.Get(), refused);
    };
    // NOLINTNEXTLINE(bugprone-use-after-move): each child has its own copy.
    expect_refused(std::move(pending));
    expect_refused(service().Allocate<int>(1));
    expect_refused(service().AllocatePinned<int>(1));
    expect_refused(service().Copy(host, buffer));
    expect_refused(service().Fill(buffer, 1));
    expect_refused(service().Migrate(buffer));
    expect_refused(service().MakeResident({buffer}, {}));
    expect_refused(service().Spill({buffer}));
    expect_refused(service().Drain(0));
    expect_refused(device().Stats());
    expect_refused(device().Submit([](const Stream&) {}, {}, {}));
    EXPECT_THAT(arena->Allocate(1), refused);
    EXPECT_THAT(buffer.RecordUse({}), refused);
    EXPECT_THAT(service().Locate(host.data()), refused);
    EXPECT_THAT(service().Resume(0), refused);
    EXPECT_THAT(device().Health().cause, refused);
    EXPECT_THAT(Stream::Create(device()), refused);
    if (stream.ok()) {
      EXPECT_THAT(stream->Synchronize(), refused);
    }
    EXPECT_THAT(service().Shutdown(absl::InfiniteFuture()), refused);
    EXPECT_EQ(device().properties().name, name);

    buffer = {};
    host = {};
    arena.reset();
    stream = absl::CancelledError("");
    subscription = {};
    DestroyService();
    std::fflush(nullptr);
    _exit(HasFailure() ? 1 : 0);
  }
  EXPECT_FALSE(pending.ready());
  EXPECT_TRUE(HasPattern(buffer, 1));
}

}  // namespace
}  // namespace berth::test
