// A test client that sends requests to a service and checks every reply.

#ifndef BERTH_TESTS_RELIABILITY_CLIENT_H_
#define BERTH_TESTS_RELIABILITY_CLIENT_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <random>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/berth.h"

namespace berth::test {

class CheckingClient;

// A short sequence of related requests. `run` stops at the first failure, and
// checks the resulting bytes if there is none.
struct Action {
  std::string_view name;
  void (*run)(CheckingClient&);
};

// Is called with the status of every reply, and with kViolation for every
// broken guarantee that a client finds.
using ReplyObserver =
    std::function<void(std::string_view action, const absl::Status& status)>;

// The status code for a broken guarantee. Berth itself never returns it.
inline constexpr absl::StatusCode kViolation = absl::StatusCode::kAborted;

// Not thread-safe: each thread has its own.
class CheckingClient {
 public:
  CheckingClient(const Service& service, uint64_t seed, ReplyObserver observer)
      : service_(service), random_(seed), observer_(std::move(observer)) {}

  void Run(const Action& action) {
    action_ = action.name;
    action.run(*this);
  }

  const Service& service() const { return service_; }

  // Draws from the client's own random generator.
  uint64_t Seed() { return random_(); }
  uint64_t Below(uint64_t limit) { return random_() % limit; }
  Device AnyDevice();
  // From 16 bytes to 64 KiB, a multiple of 16, and more often small than large.
  size_t AnySize();

  // Each Check reports a status to the observer, and returns whether it is OK,
  // or the value if there is one.
  bool Check(const absl::Status& status);
  template <typename T>
  std::optional<T> Check(absl::StatusOr<T> result) {
    if (!Check(result.status())) return std::nullopt;
    return *std::move(result);
  }
  template <typename T>
  auto Check(Future<T> future) {
    if (!future.WaitFor(kReplyTimeout)) GiveUp();
    return Check(future.Get());
  }
  // Waits for and checks all of `futures`, and returns whether all succeeded.
  template <typename... Futures>
  bool CheckAll(Futures... futures) {
    bool all = true;
    ((all = Check(std::move(futures)) && all), ...);
    return all;
  }

  void Expect(bool holds, std::string_view promise);
  void ExpectBytes(std::span<const uint8_t> actual,
                   std::span<const uint8_t> expected);

  // Aborts the process when a reply takes over kReplyTimeout. The test cannot
  // go on, because the unanswered request may still use its buffers.
  [[noreturn]] void GiveUp() const;
  static constexpr absl::Duration kReplyTimeout = absl::Minutes(2);

 private:
  const Service& service_;
  std::mt19937_64 random_;
  const ReplyObserver observer_;
  std::string_view action_;
};

}  // namespace berth::test

#endif  // BERTH_TESTS_RELIABILITY_CLIENT_H_
