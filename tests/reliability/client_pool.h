#ifndef BERTH_TESTS_RELIABILITY_CLIENT_POOL_H_
#define BERTH_TESTS_RELIABILITY_CLIENT_POOL_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "berth/berth.h"

namespace berth::test {

// Small devices and short queues, so that a crowd meets every limit.
Options CrowdedOptions(std::string devices);

// Clients that run actions at random, each on a thread of its own. A breach, or
// a reply that the test has given no cause for, fails the test.
//
// Its counters are relaxed, because anything stronger would order the threads
// and hide their races from ThreadSanitizer.
class ClientPool {
 public:
  // The service must outlive it.
  ClientPool(const Service& service, int clients, uint64_t seed);
  ~ClientPool() { Stop(); }

  // Call before causing such replies. Those of a busy service are allowed from
  // the start.
  void Allow(absl::StatusCode code);

  // Returns once this many more actions have ended.
  void AwaitActions(uint64_t count) const;

  // Lets each client finish its action.
  void Stop();

  uint64_t actions() const { return actions_.load(std::memory_order_relaxed); }
  uint64_t replies(absl::StatusCode code) const;
  // As "OK 9120, CANCELLED 31".
  std::string DescribeReplies() const;

 private:
  static constexpr size_t kCodes = 17;
  struct Tally {
    std::atomic<bool> allowed = false;
    std::atomic<uint64_t> replies = 0;
  };

  void RunClient(const std::stop_token& stop, const Service& service,
                 uint64_t seed);

  std::array<Tally, kCodes> tallies_;
  std::atomic<uint64_t> actions_ = 0;
  std::vector<std::jthread> threads_;
};

// Expects that no buffer, booking or request is left, once all that is under
// way has ended.
void ExpectSettles(const Service& service);

}  // namespace berth::test

#endif  // BERTH_TESTS_RELIABILITY_CLIENT_POOL_H_
