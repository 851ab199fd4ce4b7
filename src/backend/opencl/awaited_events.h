#ifndef BERTH_BACKEND_OPENCL_AWAITED_EVENTS_H_
#define BERTH_BACKEND_OPENCL_AWAITED_EVENTS_H_

#include <deque>
#include <map>
#include <mutex>
#include <vector>

#include "backend/opencl/api.h"

namespace berth::internal::opencl {

// The events that queues wait for by way of the host. A queue goes on when such
// an event fails, so whatever waits for the queue must check them too.
// Thread-safe.
class AwaitedEvents {
 public:
  void Add(cl_command_queue queue, OwnedEvent event);
  // The events of `queue` that have not ended, and those that have failed and
  // that no earlier call has returned.
  std::vector<OwnedEvent> Take(cl_command_queue queue);
  void Forget(cl_command_queue queue);

 private:
  struct Entry {
    OwnedEvent event;
    bool was_taken = false;
  };

  // Removes the leading entries that Take need not return.
  static void Prune(std::deque<Entry>& entries);

  std::mutex mutex_;
  std::map<cl_command_queue, std::deque<Entry>> by_queue_;
};

}  // namespace berth::internal::opencl

#endif  // BERTH_BACKEND_OPENCL_AWAITED_EVENTS_H_
