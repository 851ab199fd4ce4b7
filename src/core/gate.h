#ifndef BERTH_CORE_GATE_H_
#define BERTH_CORE_GATE_H_

#include <atomic>
#include <cstdint>
#include <limits>
#include <utility>

namespace berth::internal {

// Counts what is under way, up to a limit, and can be closed and drained.
// Thread-safe. It must outlive its passes.
class Gate {
 public:
  // One place inside the gate, given up on destruction.
  class Pass {
   public:
    Pass() = default;
    Pass(Pass&& other) noexcept
        : gate_(std::exchange(other.gate_, nullptr)), ticket_(other.ticket_) {}
    Pass& operator=(Pass other) noexcept {
      std::swap(gate_, other.gate_);
      ticket_ = other.ticket_;
      return *this;
    }
    ~Pass() {
      if (gate_ != nullptr) gate_->left_.fetch_add(1);
    }

    explicit operator bool() const { return gate_ != nullptr; }
    // Rises with the order of entry.
    uint64_t ticket() const { return ticket_; }

   private:
    friend class Gate;
    Pass(Gate* gate, uint64_t ticket) : gate_(gate), ticket_(ticket) {}

    Gate* gate_ = nullptr;
    uint64_t ticket_ = 0;
  };

  explicit Gate(uint64_t limit = std::numeric_limits<int64_t>::max())
      : limit_(limit) {}

  // An empty pass if the gate is full or closed.
  Pass Enter() {
    const uint64_t ticket = entered_.fetch_add(1);
    Pass pass(this, ticket);
    if ((ticket & kClosed) != 0 || !HasRoom(ticket)) return {};
    return pass;
  }

  void Close() { entered_.fetch_or(kClosed); }
  // Blocks until every pass is given up.
  void Drain() const;

  bool closed() const { return (entered_.load() & kClosed) != 0; }
  uint64_t limit() const { return limit_; }
  uint64_t depth() const {
    const uint64_t left = left_.load();
    return (entered_.load() & ~kClosed) - left;
  }

 private:
  static constexpr uint64_t kClosed = uint64_t{1} << 63;

  // Reads the leavers' cache line only when the gate looks full.
  bool HasRoom(uint64_t ticket) {
    if (ticket < left_seen_.load(std::memory_order_relaxed) + limit_) {
      return true;
    }
    const uint64_t left = left_.load();
    left_seen_.store(left, std::memory_order_relaxed);
    return ticket < left + limit_;
  }

  const uint64_t limit_;
  std::atomic<uint64_t> entered_ = 0;
  std::atomic<uint64_t> left_seen_ = 0;
  alignas(64) std::atomic<uint64_t> left_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_CORE_GATE_H_
