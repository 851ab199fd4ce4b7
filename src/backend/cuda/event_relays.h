#ifndef BERTH_BACKEND_CUDA_EVENT_RELAYS_H_
#define BERTH_BACKEND_CUDA_EVENT_RELAYS_H_

#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "backend/cuda/context.h"

namespace berth::internal::cuda {

// Makes fences from the application's events. It may record an event again, or
// destroy it, so the fence needs an event of its own. CUDA can copy a record
// only through a stream, the relay, which waits for the one event and then
// records the other. Thread-safe.
class EventRelays {
 public:
  explicit EventRelays(std::shared_ptr<const Context> context)
      : context_(std::move(context)) {}
  EventRelays(const EventRelays&) = delete;
  EventRelays& operator=(const EventRelays&) = delete;
  ~EventRelays();

  // As Processor::Capture.
  absl::StatusOr<std::unique_ptr<Fence>> Capture(CUevent event);

 private:
  // A waiting stream holds up a hardware queue, of which a GPU has 8 by
  // default, and with it any other stream's work that lands there.
  static constexpr size_t kMaxRelays = 4;
  // Copies after one handle mostly follow one record, and can share a relay.
  // The driver does not say when the handle has been recorded again, so a
  // second relay lets a new record be reached before the old one.
  static constexpr size_t kMaxRelaysPerEvent = 2;

  struct Relay {
    CUstream stream;
    // The latest event that `stream` waits for. It may have been destroyed.
    CUevent event;
  };

  // Needs the lock, and a Scope.
  absl::StatusOr<size_t> ChooseRelay(CUevent event);

  const std::shared_ptr<const Context> context_;
  std::mutex mutex_;
  // The most recently used is last.
  std::vector<Relay> relays_;
};

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_EVENT_RELAYS_H_
