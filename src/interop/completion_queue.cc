#include "berth/completion_queue.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <deque>
#include <functional>
#include <iterator>
#include <mutex>

#include "absl/cleanup/cleanup.h"

namespace berth {

// The descriptor is readable exactly while `tasks_` is not empty. Tasks are
// destroyed outside the lock, because a task's destructor may post a task.
class CompletionQueue::Inbox {
 public:
  using Tasks = std::deque<std::function<void()>>;

  explicit Inbox(int fd) : fd_(fd) {}

  int fd() const { return fd_; }
  bool closed() const { return closed_; }

  void Post(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    if (closed_) return;
    tasks_.push_back(std::move(task));
    if (tasks_.size() == 1) eventfd_write(fd_, 1);
  }

  Tasks TakeAll() {
    const std::lock_guard lock(mutex_);
    eventfd_t ignored = 0;
    if (!tasks_.empty()) eventfd_read(fd_, &ignored);
    return std::exchange(tasks_, {});
  }

  void PutBack(Tasks& tasks) {
    if (tasks.empty()) return;
    const std::lock_guard lock(mutex_);
    if (closed_) return;
    tasks_.insert(tasks_.begin(), std::make_move_iterator(tasks.begin()),
                  std::make_move_iterator(tasks.end()));
    eventfd_write(fd_, 1);
  }

  void Close() {
    Tasks dropped;
    const std::lock_guard lock(mutex_);
    closed_ = true;
    dropped.swap(tasks_);
    close(fd_);
  }

 private:
  const int fd_;
  std::mutex mutex_;
  Tasks tasks_;
  std::atomic<bool> closed_ = false;
};

absl::StatusOr<CompletionQueue> CompletionQueue::Create() {
  const int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (fd < 0) {
    return absl::ErrnoToStatus(errno, "no eventfd for a completion queue");
  }
  return CompletionQueue(std::make_shared<Inbox>(fd));
}

CompletionQueue& CompletionQueue::operator=(CompletionQueue&& other) noexcept {
  CompletionQueue replaced(std::move(other));
  inbox_.swap(replaced.inbox_);
  return *this;
}

CompletionQueue::~CompletionQueue() {
  if (inbox_ != nullptr) inbox_->Close();
}

int CompletionQueue::fd() const { return inbox_ ? inbox_->fd() : -1; }

Executor CompletionQueue::executor() const {
  return [inbox = inbox_](std::function<void()> task) {
    if (inbox != nullptr) inbox->Post(std::move(task));
  };
}

size_t CompletionQueue::RunReady() {
  // Hold a reference to the inbox, since a task may destroy this queue.
  const std::shared_ptr<Inbox> inbox = inbox_;
  if (inbox == nullptr) return 0;
  Inbox::Tasks tasks = inbox->TakeAll();
  size_t count = 0;
  const absl::Cleanup keep_the_rest = [&] { inbox->PutBack(tasks); };
  for (; !tasks.empty() && !inbox->closed(); ++count) {
    const std::function<void()> task = std::move(tasks.front());
    tasks.pop_front();
    task();
  }
  return count;
}

}  // namespace berth
