#ifndef BERTH_CORE_ERROR_COUNTERS_H_
#define BERTH_CORE_ERROR_COUNTERS_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "berth/internal/ref_ptr.h"

namespace berth::internal {

// Counts the requests that were answered with an error, by reason. Thread-safe.
class ErrorCounters final : public RefCounted {
 public:
  static constexpr auto kReasons = std::to_array<const char*>(
      {"no_memory", "queue_full", "draining", "stalled", "deadline",
       "cancelled", "device_failed", "invalid", "shut_down", "unimplemented",
       "other"});

  void Add(const absl::Status& why);
  // `reason` is an index into kReasons.
  uint64_t count(size_t reason) const { return counts_[reason]; }

  // Counts an error that nobody read, as its future was detached or dropped.
  // Returns whether the rate limit allows logging the error.
  bool AddUnread();
  uint64_t unread() const { return unread_; }

 private:
  std::atomic<uint64_t> unread_ = 0;
  // For rate limiting: the latest second with an unread error, and its count.
  std::atomic<int64_t> second_ = 0;
  std::atomic<uint64_t> unread_in_second_ = 0;
  std::array<std::atomic<uint64_t>, kReasons.size()> counts_ = {};
};

}  // namespace berth::internal

#endif  // BERTH_CORE_ERROR_COUNTERS_H_
