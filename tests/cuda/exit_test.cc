// What happens to unfinished requests when the process exits.

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "absl/time/clock.h"
#include "berth/checkpoint.h"
#include "cuda/fake_test.h"

namespace {

constexpr absl::Duration kStallTimeout = absl::Milliseconds(500);

std::atomic<bool> next_write_is_slow = false;
std::atomic<bool> next_sync_is_slow = false;

}  // namespace

// These two replace the C library's functions, to imitate a slow disk.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t pwrite(int file, const void* data, size_t size, off_t at) {
  if (next_write_is_slow.exchange(false)) absl::SleepFor(3 * kStallTimeout);
  return reinterpret_cast<decltype(&pwrite)>(dlsym(RTLD_NEXT, "pwrite"))(
      file, data, size, at);
}
extern "C" int fsync(int file) {
  if (next_sync_is_slow.exchange(false)) absl::SleepFor(3 * kStallTimeout);
  return reinterpret_cast<decltype(&fsync)>(dlsym(RTLD_NEXT, "fsync"))(file);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace berth::test {
namespace {

// Exits with a live service whose GPU stays paused, before or after the
// supervisor has found it stalled. The exit status is the request's code.
void ExitWithAStalledGpu(bool after_the_stall) {
  static std::atomic<int> code = -1;
  std::atexit([] { _exit(code); });
  fake_cuda::Reset();
  static const auto* const service = new Service(Must(Service::Start(
      {.devices = "cuda:0=16MiB", .stall_timeout = kStallTimeout})));
  const auto buffer = Must(service->Allocate<int>(1, {.wait = kLongWait}));
  [[maybe_unused]] static const auto* const paused =
      new fake_cuda::PausedGpu(0);
  service->Fill(buffer, 0).Then([](const absl::Status& status) {
    // Long enough that an exit which does not wait for callbacks comes first.
    absl::SleepFor(absl::Milliseconds(100));
    code = status.raw_code();
  });
  Eventually([&] {
    return !after_the_stall ||
           service->device(0).Health().load.health == Health::kStalled;
  });
  std::exit(0);
}

TEST(ExitDeathTest, AStalledGpusRequestsAreCancelledAndTheProcessEnds) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const testing::ExitedWithCode cancelled(static_cast<int>(Code::kCancelled));
  EXPECT_EXIT(ExitWithAStalledGpu(/*after_the_stall=*/false), cancelled, "");
  EXPECT_EXIT(ExitWithAStalledGpu(/*after_the_stall=*/true), cancelled, "");
}

// Exits during a save from GPU 0, while GPU 1 is idle or stalled. The exit
// status is 0 if the slow call was made, and the file was then saved.
void ExitDuringASave(std::atomic<bool>& next_call_is_slow, bool with_stall,
                     bool shuts_down_first = false) {
  static const std::string kPath =
      testing::TempDir() + "berth-exit-" + std::to_string(getpid());
  std::atexit([] {
    const bool saved = std::filesystem::remove(kPath);
    _exit(saved && !next_write_is_slow && !next_sync_is_slow ? 0 : 1);
  });
  fake_cuda::Reset();
  static auto* const service =
      new Service(Must(Service::Start({.devices = "cuda:0=16MiB,cuda:1=16MiB",
                                       .stall_timeout = kStallTimeout})));
  const auto buffer =
      Must(service->Allocate<float>(4, {.wait = kLongWait, .devices = {0}}));
  if (with_stall) {
    const auto other =
        Must(service->Allocate<int>(1, {.wait = kLongWait, .devices = {1}}));
    [[maybe_unused]] static const auto* const paused =
        new fake_cuda::PausedGpu(1);
    service->Fill(other, 0).Detach();
  }
  next_call_is_slow = true;
  SaveCheckpoint(*service, kPath, {{"a", Tensor(buffer, {4})}}).Detach();
  if (shuts_down_first) service->Shutdown();
  std::exit(0);
}

TEST(ExitDeathTest, ASaveFinishesThoughTheDiskTakesLongerThanAStall) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const testing::ExitedWithCode saved(0);
  for (const bool with_stall : {false, true}) {
    SCOPED_TRACE(with_stall);
    EXPECT_EXIT(ExitDuringASave(next_write_is_slow, with_stall), saved, "");
    EXPECT_EXIT(ExitDuringASave(next_sync_is_slow, with_stall), saved, "");
  }
  EXPECT_EXIT(ExitDuringASave(next_sync_is_slow, /*with_stall=*/true,
                              /*shuts_down_first=*/true),
              saved, "");
}

}  // namespace
}  // namespace berth::test
