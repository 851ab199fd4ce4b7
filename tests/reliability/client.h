// A user of a service, who believes nothing without checking.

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

class Client;

// A few requests that belong together. It gives up where one fails, and checks
// the bytes where none does.
struct Action {
  std::string_view name;
  void (*run)(Client&);
};

// Hears of every reply, and of every breach of a promise that a client finds.
using Witness =
    std::function<void(std::string_view action, const absl::Status& status)>;

// How a breach is reported. Berth itself never gives this code.
inline constexpr absl::StatusCode kBreach = absl::StatusCode::kAborted;

// Not thread-safe: each thread has its own.
class Client {
 public:
  Client(const Service& service, uint64_t seed, Witness witness)
      : service_(service), random_(seed), witness_(std::move(witness)) {}

  void Run(const Action& action) {
    action_ = action.name;
    action.run(*this);
  }

  const Service& service() const { return service_; }

  // The client's dice.
  uint64_t Seed() { return random_(); }
  uint64_t Below(uint64_t limit) { return random_() % limit; }
  Device AnyDevice();
  // From 16 bytes to 64 KiB, a multiple of 16, and more often small than large.
  size_t AnySize();

  // These show a reply to the witness, and return what it brought, if anything.
  bool Check(const absl::Status& status);
  template <typename T>
  std::optional<T> Check(absl::StatusOr<T> result) {
    if (!Check(result.status())) return std::nullopt;
    return *std::move(result);
  }
  template <typename T>
  auto Check(Future<T> future) {
    if (!future.WaitFor(kPatience)) GiveUp();
    return Check(future.Get());
  }
  // Whether each of several succeeded. It waits for all of them.
  template <typename... Futures>
  bool CheckAll(Futures... futures) {
    bool all = true;
    ((all = Check(std::move(futures)) && all), ...);
    return all;
  }

  void Expect(bool holds, std::string_view promise);
  void ExpectBytes(std::span<const uint8_t> actual,
                   std::span<const uint8_t> expected);

  // Ends the process. A request that is never answered may still use anything.
  [[noreturn]] void GiveUp() const;
  static constexpr absl::Duration kPatience = absl::Minutes(2);

 private:
  const Service& service_;
  std::mt19937_64 random_;
  const Witness witness_;
  std::string_view action_;
};

}  // namespace berth::test

#endif  // BERTH_TESTS_RELIABILITY_CLIENT_H_
