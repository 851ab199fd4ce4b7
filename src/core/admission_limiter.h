#ifndef BERTH_CORE_ADMISSION_LIMITER_H_
#define BERTH_CORE_ADMISSION_LIMITER_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <limits>
#include <utility>

#include "core/clock.h"

namespace berth::internal {

// Counts what is under way, up to a limit in number and one in bytes, and can
// be closed and drained. Thread-safe. It must outlive its passes.
class AdmissionLimiter {
 public:
  static constexpr uint64_t kNoLimit = std::numeric_limits<int64_t>::max();

  // One place inside the limiter, given up on destruction.
  class Permit {
   public:
    Permit() = default;
    Permit(Permit&& other) noexcept
        : limiter_(std::exchange(other.limiter_, nullptr)),
          ticket_(other.ticket_),
          bytes_(other.bytes_) {}
    Permit& operator=(Permit&& other) noexcept {
      Release();
      limiter_ = std::exchange(other.limiter_, nullptr);
      ticket_ = other.ticket_;
      bytes_ = other.bytes_;
      return *this;
    }
    ~Permit() { Release(); }

    void Release() {
      if (limiter_ != nullptr) std::exchange(limiter_, nullptr)->Leave(bytes_);
    }

    explicit operator bool() const { return limiter_ != nullptr; }
    // Rises with the order of entry.
    uint64_t ticket() const { return ticket_; }

   private:
    friend class AdmissionLimiter;
    Permit(AdmissionLimiter* limiter, uint64_t ticket, uint64_t bytes)
        : limiter_(limiter), ticket_(ticket), bytes_(bytes) {}

    AdmissionLimiter* limiter_ = nullptr;
    uint64_t ticket_ = 0;
    uint64_t bytes_ = 0;
  };

  explicit AdmissionLimiter(uint64_t limit = kNoLimit,
                            uint64_t byte_limit = kNoLimit)
      : limit_(limit),
        byte_limit_(byte_limit),
        uncounted_bytes_(byte_limit / 64 / std::max<uint64_t>(limit, 1)) {}

  // An empty pass if the limiter is full or closed. Any number of bytes fits
  // where there are no others.
  Permit Enter(uint64_t bytes = 0) {
    bytes = Counted(bytes);
    Permit permit = TryEnter(bytes);
    if (!permit) [[unlikely]]
      permit = Retry(bytes);
    return permit;
  }

  // Enter, waiting until the deadline for room.
  Permit EnterBy(Instant deadline) {
    Permit permit = Enter();
    while (!permit && AwaitRoom(/*bytes=*/0, deadline)) permit = Enter();
    return permit;
  }
  // Blocks until Enter(bytes) is worth another try. False if the limiter
  // closes, or the deadline comes, first.
  bool AwaitRoom(uint64_t bytes, Instant deadline);

  void Close();
  // Blocks until every pass is given up.
  void Drain() const;

  bool closed() const { return (entered_.load() & kClosed) != 0; }
  uint64_t limit() const { return limit_; }
  uint64_t byte_limit() const { return byte_limit_; }
  uint64_t depth() const {
    const uint64_t left = left_.load() / kOneLeft;
    return (entered_.load() & ~kClosed) - left;
  }
  uint64_t bytes() const {
    const uint64_t left = left_bytes_.load();
    return entered_bytes_.load() - left;
  }

 private:
  static constexpr uint64_t kClosed = uint64_t{1} << 63;
  // The lowest bit of `left_` says that someone sleeps on it.
  static constexpr uint64_t kSleeping = 1;
  static constexpr uint64_t kOneLeft = 2;

  // Requests so small that a full limiter of them comes to a 64th of the byte
  // limit count only by number, which saves each two atomic writes.
  uint64_t Counted(uint64_t bytes) const {
    return bytes > uncounted_bytes_ ? bytes : 0;
  }

  // Uses cached counts of the passes given up, to avoid reading the cache line
  // that Leave writes. They are read before the ticket is taken. Otherwise a
  // later caller that was refused, and so has left, would seem to make room.
  Permit TryEnter(uint64_t bytes) {
    const uint64_t left = left_seen_.load();
    const uint64_t left_bytes = left_bytes_seen_.load();
    const uint64_t ticket = entered_.fetch_add(1);
    Permit permit(this, ticket, bytes);
    const bool bytes_fit =
        bytes == 0 || Fits(bytes, entered_bytes_.fetch_add(bytes) - left_bytes);
    if ((ticket & kClosed) != 0 || !bytes_fit || ticket - left >= limit_)
      return {};
    return permit;
  }
  // Refreshes those cached counts, and tries while there is room.
  Permit Retry(uint64_t bytes);

  // The entries are read first, so traffic meanwhile cannot make it look full.
  bool HasRoom(uint64_t bytes) const {
    const uint64_t entered = entered_.load() & ~kClosed;
    const uint64_t entered_bytes = entered_bytes_.load();
    return entered < left_.load() / kOneLeft + limit_ &&
           (bytes == 0 || Fits(bytes, entered_bytes - left_bytes_.load()));
  }
  // The sums wrap, and `ahead` is negative if later entrants have left already.
  bool Fits(uint64_t bytes, uint64_t ahead) const {
    return static_cast<int64_t>(ahead) <= 0 || ahead + bytes <= byte_limit_;
  }

  void Leave(uint64_t bytes) {
    if (bytes != 0) left_bytes_.fetch_add(bytes);
    if ((left_.fetch_add(kOneLeft) & kSleeping) != 0) Wake();
  }
  void Wake();

  const uint64_t limit_;
  const uint64_t byte_limit_;
  const uint64_t uncounted_bytes_;
  std::atomic<uint64_t> entered_ = 0;
  std::atomic<uint64_t> entered_bytes_ = 0;
  std::atomic<uint64_t> left_seen_ = 0;
  std::atomic<uint64_t> left_bytes_seen_ = 0;
  alignas(64) std::atomic<uint64_t> left_ = 0;
  std::atomic<uint64_t> left_bytes_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_CORE_ADMISSION_LIMITER_H_
