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

// Makes fences from the application's events. The application may re-record or
// destroy an event, so a fence needs its own. CUDA can copy a record only
// through a stream, here called a relay, which waits for the application's
// event and then records the fence's. Thread-safe.
class EventRelays {
 public:
  explicit EventRelays(std::shared_ptr<const Context> context)
      : context_(std::move(context)) {}
  EventRelays(const EventRelays&) = delete;
  EventRelays& operator=(const EventRelays&) = delete;
  ~EventRelays();

  // Implements Processor::Capture for an event.
  absl::StatusOr<std::unique_ptr<Fence>> Capture(CUevent event);

 private:
  // A waiting stream blocks one of the GPU's hardware queues (8 by default),
  // including other streams' work in that queue.
  static constexpr size_t kMaxRelays = 4;
  // Copies that wait for one event mostly wait for the same record, and can
  // share a relay. The driver does not report re-recording, so a second relay
  // lets a new record complete before the old one.
  static constexpr size_t kMaxRelaysPerEvent = 2;

  struct Relay {
    CUstream stream;
    // The latest event that `stream` waits for. It may have been destroyed.
    CUevent event;
  };

  // Needs `mutex_` and a ContextScope.
  absl::StatusOr<size_t> ChooseRelay(CUevent event);

  const std::shared_ptr<const Context> context_;
  std::mutex mutex_;
  // Ordered by last use, most recent last.
  std::vector<Relay> relays_;
};

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_EVENT_RELAYS_H_
