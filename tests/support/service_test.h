// The fixture of tests that run a service.

#ifndef BERTH_TESTS_SUPPORT_SERVICE_TEST_H_
#define BERTH_TESTS_SUPPORT_SERVICE_TEST_H_

#include <chrono>
#include <functional>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "berth/berth.h"
#include "core/size.h"
#include "support/bytes.h"
#include "support/matchers.h"

namespace berth::test {

using internal::kGiB;
using internal::kKiB;
using internal::kMiB;
using testing::AllOf;
using testing::HasSubstr;
using Code = absl::StatusCode;

// Longer than any test.
inline constexpr absl::Duration kLongWait = absl::Hours(1);

// Unwraps a result during set-up. A failure throws, which fails the test.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}
template <typename T>
T Must(Future<T> future) {
  return Must(future.Get());
}

// Polls until `condition` holds. Returns false if it does not within a minute.
inline bool Eventually(const std::function<bool()>& condition) {
  const auto give_up =
      std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > give_up) return false;
    std::this_thread::yield();
  }
  return true;
}

// The actor's answer to a request whose wait runs out. On a busy machine the
// supervisor may answer first, and says less, so `request` is then repeated.
template <typename Request>
absl::Status AfterItsWait(const Request& request) {
  absl::Status status;
  Eventually([&] {
    status = StatusOf(request().Get());
    return !absl::StrContains(status.message(), "before the device answered");
  });
  return status;
}

// Waits for all of `futures`, and returns the first failure, or OK.
inline absl::Status GetAll(std::vector<Future<void>>& futures) {
  absl::Status status;
  for (Future<void>& future : futures) status.Update(future.Get());
  return status;
}

// Runs `body(index)` on each of `count` new threads, and joins them.
inline void OnThreads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(body, i);
}

class ServiceTest : public testing::Test {
 protected:
  void StartWith(const Options& options) {
    service_.emplace(Must(Service::Start(options)));
  }
  void DestroyService() { service_.reset(); }

  Service& service() { return *service_; }
  Device device(int index = 0) { return service_->device(index); }

  DeviceRef<uint8_t> OnDevice(size_t bytes, int index = 0) {
    return Must(device(index).Allocate<uint8_t>(bytes));
  }
  PinnedBuf<uint8_t> Pinned(size_t bytes) {
    return Must(service_->AllocatePinned<uint8_t>(bytes));
  }
  PinnedBuf<uint8_t> PinnedPattern(size_t bytes, uint64_t seed) {
    PinnedBuf<uint8_t> buffer = Pinned(bytes);
    FillPattern(buffer, seed);
    return buffer;
  }
  DeviceRef<uint8_t> DevicePattern(size_t bytes, uint64_t seed, int index = 0) {
    DeviceRef<uint8_t> buffer = OnDevice(bytes, index);
    EXPECT_OK(service_->Copy(buffer, HostBuf(Pattern(bytes, seed))).Get());
    return buffer;
  }
  Bytes Download(const DeviceRef<uint8_t>& buffer) {
    Bytes bytes(buffer.size());
    EXPECT_OK(service_->Copy(HostBuf<uint8_t>::Borrow(bytes), buffer).Get());
    return bytes;
  }
  testing::AssertionResult HasPattern(const DeviceRef<uint8_t>& buffer,
                                      uint64_t seed) {
    return SameBytes(Download(buffer), Pattern(buffer.size(), seed));
  }

  MemoryStats DeviceStats(int index = 0) {
    return Must(device(index).MemoryStats());
  }
  MemoryStats HostStats() { return Must(service_->HostMemoryStats()); }

 private:
  std::optional<Service> service_;
};

}  // namespace berth::test

#endif  // BERTH_TESTS_SUPPORT_SERVICE_TEST_H_
