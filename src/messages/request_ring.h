#ifndef BERTH_MESSAGES_REQUEST_RING_H_
#define BERTH_MESSAGES_REQUEST_RING_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <type_traits>
#include <utility>
#include <variant>

#include "core/spin.h"

namespace berth::internal {

// A bounded queue beside an actor's mailbox, for the most frequent messages. A
// push takes one atomic write, and no allocation or wake-up. The ring is open
// only while the actor is awake. When the ring is closed or full, a message
// goes to the mailbox instead, which wakes the actor and opens the ring.
//
// Order is kept across both queues: each ring message records how many mailbox
// messages ("mail") were sent earlier, and is handled right after that mail.
template <typename... Messages>
class RequestRing {
 public:
  template <typename Message>
  static constexpr bool kCarries = (std::is_same_v<Message, Messages> || ...);

  static constexpr size_t kCapacity = 4096;

  // Functions for any thread.

  // Moves from `message` and returns true, unless the ring is closed or full.
  template <typename Message>
  bool TryPush(Message& message) {
    const uint32_t earlier_mail = mail_sent_.load(std::memory_order_relaxed);
    uint64_t position = tail_.load(std::memory_order_relaxed);
    do {
      if (position >= limit_.load(std::memory_order_acquire) &&
          !HasRoomAt(position))
        return false;
    } while (!tail_.compare_exchange_weak(position, position + 1));
    Slot& slot = slots_[position % kCapacity];
    slot.message.template emplace<Message>(std::move(message));
    slot.earlier_mail = earlier_mail;
    slot.filled.store(static_cast<uint32_t>(position + 1),
                      std::memory_order_release);
    return true;
  }

  // Every send to the mailbox must use SendMail, which counts the message and
  // opens the ring. The lock keeps the count and the mailbox in the same order.
  template <typename Send>
  void SendMail(Send send) {
    const std::lock_guard lock(mail_mutex_);
    mail_sent_.fetch_add(1, std::memory_order_relaxed);
    if ((tail_.load() & kClosed) != 0) tail_.fetch_and(~kClosed);
    send();
  }

  // Functions for the actor only.

  // Calls `handle` with the ring's next message, unless the ring is empty or an
  // earlier mailbox message is unhandled. Returns whether `handle` was called.
  template <typename Handle>
  bool TryPop(Handle&& handle) {
    Slot& slot = slots_[head_ % kCapacity];
    if (!IsFilled(slot) || IsBehindMail(slot)) return false;
    std::visit(handle, slot.message);
    popped_.store(++head_, std::memory_order_release);
    return true;
  }

  // Call before each mailbox message, to handle the ring's earlier messages.
  template <typename Handle>
  void PopUpToMail(Handle&& handle) {
    const uint64_t tail = tail_.load() & ~kClosed;
    for (Spinner spinner; head_ != tail;) {
      const Slot& slot = slots_[head_ % kCapacity];
      if (!IsFilled(slot)) {
        // A sender has claimed the slot in TryPush, and is about to fill it.
        spinner.Pause();
      } else if (!TryPop(handle)) {
        break;
      }
    }
    ++mail_handled_;
  }

  // Call before sleeping. Fails if a message is in the ring or being pushed.
  bool TryClose() {
    uint64_t empty = head_;
    return tail_.compare_exchange_strong(empty, head_ | kClosed) ||
           empty == (head_ | kClosed);
  }

  // Call after the last mailbox message. Closes the ring and handles the rest.
  template <typename Handle>
  void Close(Handle&& handle) {
    tail_.fetch_or(kClosed);
    PopUpToMail(handle);
  }

 private:
  static constexpr uint64_t kClosed = uint64_t{1} << 63;

  struct Slot {
    // The low 32 bits of the message's position + 1, once it is written.
    std::atomic<uint32_t> filled = 0;
    uint32_t earlier_mail = 0;
    std::variant<Messages...> message;
  };

  bool IsFilled(const Slot& slot) const {
    return slot.filled.load(std::memory_order_acquire) ==
           static_cast<uint32_t>(head_ + 1);
  }
  // Whether mail sent before the slot's message is unhandled. The counts wrap.
  bool IsBehindMail(const Slot& slot) const {
    return static_cast<int32_t>(slot.earlier_mail - mail_handled_) > 0;
  }
  // Whether `position` is free. Updates `limit_`. False if kClosed is set.
  bool HasRoomAt(uint64_t position) {
    const uint64_t limit = popped_.load(std::memory_order_acquire) + kCapacity;
    if (position >= limit) return false;
    limit_.store(limit, std::memory_order_release);
    return true;
  }

  // The senders' cache line.
  alignas(64) std::atomic<uint64_t> tail_ = kClosed;
  // `popped_` + kCapacity, cached so that senders avoid the actor's cache line.
  std::atomic<uint64_t> limit_ = kCapacity;
  std::atomic<uint32_t> mail_sent_ = 0;
  std::mutex mail_mutex_;

  // The actor's cache line.
  alignas(64) uint64_t head_ = 0;
  uint32_t mail_handled_ = 0;
  std::atomic<uint64_t> popped_ = 0;

  alignas(64) std::array<Slot, kCapacity> slots_;
};

}  // namespace berth::internal

#endif  // BERTH_MESSAGES_REQUEST_RING_H_
