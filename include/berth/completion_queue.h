#ifndef BERTH_COMPLETION_QUEUE_H_
#define BERTH_COMPLETION_QUEUE_H_

#include <cstddef>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "berth/future.h"

namespace berth {

// Runs Future callbacks in an event loop that polls file descriptors:
//
//   service.Copy(to, from).Then(callback, queue.executor());
//   ...
//   queue.RunReady();  // When queue.fd() is readable.
//
// Thread-safe. The queue is unbounded: it holds one task for each request
// answered since the last RunReady, and the service's limits do not count those
// tasks. So a loop that stops calling RunReady must also stop sending requests.
// A moved-from queue drops tasks as a destroyed one does, and its fd() is -1.
class CompletionQueue {
 public:
  // Fails with the operating system's error if no file descriptor is available.
  static absl::StatusOr<CompletionQueue> Create();

  CompletionQueue(CompletionQueue&&) noexcept = default;
  CompletionQueue& operator=(CompletionQueue&& other) noexcept;
  // Drops the tasks that have not run, and any that come later. To lose none,
  // shut the service down and call RunReady first.
  ~CompletionQueue();

  // A descriptor that is readable while tasks are queued; level- and
  // edge-triggered polling both work. The queue owns the descriptor, so do not
  // read or close it. Asio closes the descriptors that it is given, so pass
  // Asio a dup().
  int fd() const;

  // Returns a thread-safe executor that adds tasks to this queue. The executor
  // may outlive the queue.
  Executor executor() const;

  // Runs the queued tasks in order on this thread, and returns how many ran.
  // Does not wait for more. If a task throws, the rest stay queued.
  size_t RunReady();

 private:
  class Inbox;

  explicit CompletionQueue(std::shared_ptr<Inbox> inbox)
      : inbox_(std::move(inbox)) {}

  std::shared_ptr<Inbox> inbox_;
};

}  // namespace berth

#endif  // BERTH_COMPLETION_QUEUE_H_
