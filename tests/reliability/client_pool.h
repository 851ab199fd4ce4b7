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

// Options with a small pinned pool, short queues and a quota, so that a
// ClientPool reaches every limit.
Options TightLimitOptions(std::string devices);

// Clients that run random actions, each on its own thread. A broken guarantee,
// or a reply whose status code is not allowed, fails the test.
//
// The counters use relaxed atomics, because anything stronger would order the
// threads and hide their races from ThreadSanitizer.
class ClientPool {
 public:
  // `service` must outlive the pool.
  ClientPool(const Service& service, int clients, uint64_t seed);
  ~ClientPool() { Stop(); }

  // Accepts replies with `code` from now on; call it before causing them. The
  // codes that a busy service returns are allowed from the start.
  void Allow(absl::StatusCode code);

  // Returns once `count` more actions have ended.
  void AwaitActions(uint64_t count) const;

  // Lets each client finish its current action, and joins the threads.
  void Stop();

  uint64_t actions() const { return actions_.load(std::memory_order_relaxed); }
  uint64_t replies(absl::StatusCode code) const;
  // Counts the replies by code, as in "OK 9120, CANCELLED 31".
  std::string DescribeReplies() const;

 private:
  static constexpr size_t kCodes = 17;
  struct CodeCounter {
    std::atomic<bool> allowed = false;
    std::atomic<uint64_t> replies = 0;
  };

  void RunClient(const std::stop_token& stop, const Service& service,
                 uint64_t seed);

  std::array<CodeCounter, kCodes> counters_;
  std::atomic<uint64_t> actions_ = 0;
  std::vector<std::jthread> threads_;
};

// Expects that the service soon has no buffer, reservation or request left.
void ExpectSettles(const Service& service);

}  // namespace berth::test

#endif  // BERTH_TESTS_RELIABILITY_CLIENT_POOL_H_
