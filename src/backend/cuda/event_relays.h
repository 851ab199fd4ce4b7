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
// destroy an event, so each fence needs a private event. CUDA cannot copy an
// event, so a helper stream (a relay) waits for the application's event and
// then records the private one. Thread-safe.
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
  // Relays are few because a waiting stream blocks one of the GPU's hardware
  // queues (8 by default), including other streams' work in that queue.
  static constexpr size_t kMaxRelays = 4;
  // Copies that wait for one event can usually share a relay. But the event may
  // have been re-recorded, which the driver does not report, so a second relay
  // lets the newer record complete without waiting for the older.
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
