#ifndef BERTH_ACTORS_RECORDING_H_
#define BERTH_ACTORS_RECORDING_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "core/clock.h"
#include "core/intrusive_list.h"
#include "messages/requests.h"

namespace berth::internal {

// The rows of an allocation trace that a Recorder has yet to write. Actors add
// rows here, so that they never wait for the file. Thread-safe.
class Recording : public std::enable_shared_from_this<Recording> {
 public:
  enum class Outcome : uint8_t { kFreed, kLive, kRefused };

  struct Row {
    Instant arrival;
    uint64_t bytes = 0;
    std::shared_ptr<const Tenant> tenant = nullptr;
    std::optional<uint64_t> affinity_key = std::nullopt;
    int priority = 0;
    Outcome outcome = Outcome::kRefused;
    // How long the buffer lived.
    Clock::duration duration = {};
  };

  // Lives as long as a buffer, and adds the buffer's row when destroyed.
  class Ticket : public ListHook {
   public:
    ~Ticket();

   private:
    friend class Recording;

    std::shared_ptr<Recording> recording_;
    Row row_;
    Instant granted_;
  };

  // The most rows that are buffered. Further rows are discarded, and counted.
  static constexpr size_t kMaxRows = size_t{1} << 20;

  // `wake` is called, under a lock, when a row is added to an empty buffer.
  explicit Recording(std::function<void()> wake) : wake_(std::move(wake)) {}

  std::unique_ptr<Ticket> AddGranted(const AllocateRequest& request,
                                     uint64_t bytes);
  void AddRefused(const AllocateRequest& request);

  std::vector<Row> TakeRows();
  // Adds a row per live buffer, and stops. Returns how many rows were lost.
  uint64_t Close();

 private:
  // The caller of Add and End holds the lock.
  void Add(Row row);
  void End(Ticket& ticket, Outcome outcome);

  const std::function<void()> wake_;
  std::mutex mutex_;
  IntrusiveList<Ticket> live_;
  std::vector<Row> rows_;
  uint64_t lost_ = 0;
  bool closed_ = false;
};

// Holds a service's active Recording, if any. With no Recording, Get costs one
// atomic load. Thread-safe.
class RecordingSlot {
 public:
  std::shared_ptr<Recording> Get() const {
    if (!filled_) return nullptr;
    const std::lock_guard lock(mutex_);
    return recording_;
  }
  // Null clears the slot. Otherwise returns false if the slot is taken.
  bool Set(std::shared_ptr<Recording> recording) {
    const std::lock_guard lock(mutex_);
    if (recording != nullptr && filled_) return false;
    filled_ = recording != nullptr;
    recording_ = std::move(recording);
    return true;
  }

 private:
  std::atomic<bool> filled_ = false;
  mutable std::mutex mutex_;
  std::shared_ptr<Recording> recording_;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_RECORDING_H_
