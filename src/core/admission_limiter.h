#ifndef BERTH_CORE_ADMISSION_LIMITER_H_
#define BERTH_CORE_ADMISSION_LIMITER_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <limits>
#include <utility>

#include "core/clock.h"

namespace berth::internal {

// Limits the requests in flight, by count and by bytes, and can be closed and
// drained. Thread-safe. The limiter must outlive its permits.
class AdmissionLimiter {
 public:
  static constexpr uint64_t kNoLimit = std::numeric_limits<int64_t>::max();

  // One admitted request's slot, released on destruction.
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
      if (limiter_ != nullptr)
        std::exchange(limiter_, nullptr)->OnRelease(bytes_);
    }

    explicit operator bool() const { return limiter_ != nullptr; }
    // A sequence number: permits that were issued later have higher ones.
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

  // Returns an empty permit if the limiter is full or closed. A request over
  // the byte limit is admitted if no other bytes are in flight.
  Permit Enter(uint64_t bytes = 0) {
    bytes = Counted(bytes);
    Permit permit = TryEnter(bytes);
    if (!permit) [[unlikely]]
      permit = Retry(bytes);
    return permit;
  }

  // Like Enter, but waits until `deadline` for a free slot.
  Permit EnterBy(Instant deadline) {
    Permit permit = Enter();
    while (!permit && AwaitRoom(/*bytes=*/0, deadline)) permit = Enter();
    return permit;
  }
  // Blocks until Enter(bytes) may succeed. Returns false if the limiter closes
  // or the deadline passes first.
  bool AwaitRoom(uint64_t bytes, Instant deadline);

  void Close();
  // Blocks until every permit has been released.
  void Drain() const;

  bool closed() const { return (entered_.load() & kClosed) != 0; }
  // The ticket that the next permit will have.
  uint64_t next_ticket() const { return entered_.load() & ~kClosed; }
  uint64_t limit() const { return limit_; }
  uint64_t byte_limit() const { return byte_limit_; }
  uint64_t depth() const {
    const uint64_t released = released_.load() / kOneRelease;
    return (entered_.load() & ~kClosed) - released;
  }
  uint64_t bytes() const {
    const uint64_t released = released_bytes_.load();
    return entered_bytes_.load() - released;
  }

 private:
  static constexpr uint64_t kClosed = uint64_t{1} << 63;
  // The lowest bit of `released_` is set while a thread sleeps on that word.
  static constexpr uint64_t kSleeping = 1;
  static constexpr uint64_t kOneRelease = 2;

  // The bytes to count against the byte limit. Returns 0, saving two atomic
  // writes, if `limit_` such requests would use at most 1/64 of that limit.
  uint64_t Counted(uint64_t bytes) const {
    return bytes > uncounted_bytes_ ? bytes : 0;
  }

  // Uses cached release counts, to avoid reading the cache line that releases
  // write. The counts are read before `entered_` is raised: a later, refused
  // caller also counts as a release, and would otherwise seem to free a slot.
  Permit TryEnter(uint64_t bytes) {
    const uint64_t released = released_seen_.load();
    const uint64_t released_bytes = released_bytes_seen_.load();
    const uint64_t ticket = entered_.fetch_add(1);
    Permit permit(this, ticket, bytes);
    const bool bytes_fit =
        bytes == 0 ||
        Fits(bytes, entered_bytes_.fetch_add(bytes) - released_bytes);
    if ((ticket & kClosed) != 0 || !bytes_fit || ticket - released >= limit_)
      return {};
    return permit;
  }
  // Refreshes the cached release counts, and retries while there is room.
  Permit Retry(uint64_t bytes);

  // Reads admissions before releases, so a race cannot falsely report "full".
  bool HasRoom(uint64_t bytes) const {
    const uint64_t entered = entered_.load() & ~kClosed;
    const uint64_t entered_bytes = entered_bytes_.load();
    return entered < released_.load() / kOneRelease + limit_ &&
           (bytes == 0 || Fits(bytes, entered_bytes - released_bytes_.load()));
  }
  // `ahead` is the bytes admitted before this request, less all bytes released.
  // `ahead` is negative (wrapped) if later requests have been released already.
  bool Fits(uint64_t bytes, uint64_t ahead) const {
    return static_cast<int64_t>(ahead) <= 0 || ahead + bytes <= byte_limit_;
  }

  void OnRelease(uint64_t bytes) {
    if (bytes != 0) released_bytes_.fetch_add(bytes);
    if ((released_.fetch_add(kOneRelease) & kSleeping) != 0) Wake();
  }
  void Wake();

  const uint64_t limit_;
  const uint64_t byte_limit_;
  const uint64_t uncounted_bytes_;
  std::atomic<uint64_t> entered_ = 0;
  std::atomic<uint64_t> entered_bytes_ = 0;
  std::atomic<uint64_t> released_seen_ = 0;
  std::atomic<uint64_t> released_bytes_seen_ = 0;
  alignas(64) std::atomic<uint64_t> released_ = 0;
  std::atomic<uint64_t> released_bytes_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_CORE_ADMISSION_LIMITER_H_
