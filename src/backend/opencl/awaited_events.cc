#include "backend/opencl/awaited_events.h"

#include <utility>

#include "backend/opencl/opencl_event.h"

namespace berth::internal::opencl {

void AwaitedEvents::Add(cl_command_queue queue, OwnedEvent event) {
  const std::lock_guard lock(mutex_);
  std::deque<Entry>& entries = by_queue_[queue];
  Prune(entries);
  entries.push_back({std::move(event)});
}

std::vector<OwnedEvent> AwaitedEvents::Take(cl_command_queue queue) {
  std::vector<OwnedEvent> events;
  const std::lock_guard lock(mutex_);
  const auto found = by_queue_.find(queue);
  if (found == by_queue_.end()) return events;
  Prune(found->second);
  for (Entry& entry : found->second) {
    entry.was_taken = true;
    events.push_back(Retain(entry.event.get()));
  }
  return events;
}

void AwaitedEvents::Forget(cl_command_queue queue) {
  const std::lock_guard lock(mutex_);
  by_queue_.erase(queue);
}

void AwaitedEvents::Prune(std::deque<Entry>& entries) {
  while (!entries.empty() && IsComplete(entries.front().event.get())
                                 .value_or(entries.front().was_taken))
    entries.pop_front();
}

}  // namespace berth::internal::opencl
