#ifndef BERTH_CLUSTER_TRANSPORT_TASK_QUEUE_H_
#define BERTH_CLUSTER_TRANSPORT_TASK_QUEUE_H_

#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "berth/internal/fork_detector.h"
#include "core/worker_pool.h"

namespace berth::cluster {

// Tasks that other threads post to the network thread. Buffers and callbacks
// share ownership, since they can outlive the Network. The queue is unbounded,
// as the requests and buffers that post to it are limited. Thread-safe.
class TaskQueue {
 public:
  // Starts accepting tasks. `wake` is called when a task enters an empty queue.
  void Open(std::function<void()> wake) {
    const std::lock_guard lock(mutex_);
    wake_ = std::move(wake);
  }

  // Tasks that have not run are dropped, and so are later ones.
  void Close() {
    Open(nullptr);
    TakeAll();
  }

  // Tasks run in the order posted.
  void Post(internal::Task task) {
    // A forked child has no network thread, and shares the parent's sockets.
    if (is_forked()) return;
    const std::lock_guard lock(mutex_);
    if (!wake_) return;
    tasks_.push_back(std::move(task));
    if (tasks_.size() == 1) wake_();
  }

  std::vector<internal::Task> TakeAll() {
    const std::lock_guard lock(mutex_);
    return std::exchange(tasks_, {});
  }

  bool is_forked() const { return fork_.forked(); }

 private:
  const internal::ForkDetector fork_ = {};
  std::mutex mutex_;
  std::function<void()> wake_;
  std::vector<internal::Task> tasks_;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_TRANSPORT_TASK_QUEUE_H_
