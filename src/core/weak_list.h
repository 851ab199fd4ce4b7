#ifndef BERTH_CORE_WEAK_LIST_H_
#define BERTH_CORE_WEAK_LIST_H_

#include <pthread.h>

#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace berth::internal {

// A process-wide list of objects of type T, which does not keep them alive.
// Thread-safe.
template <typename T>
class WeakList {
 public:
  // Never destroyed, so that static destructors can use it.
  static WeakList& Get() {
    static auto* const list = new WeakList();
    return *list;
  }

  void Add(std::weak_ptr<T> object) {
    const std::lock_guard lock(mutex_);
    std::erase_if(objects_, std::mem_fn(&std::weak_ptr<T>::expired));
    objects_.push_back(std::move(object));
  }
  std::vector<std::weak_ptr<T>> All() {
    const std::lock_guard lock(mutex_);
    return objects_;
  }

 private:
  WeakList() {
    // So that a forked child never finds the lock taken.
    const auto unlock = [] { Get().mutex_.unlock(); };
    pthread_atfork([] { Get().mutex_.lock(); }, unlock, unlock);
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<T>> objects_;
};

}  // namespace berth::internal

#endif  // BERTH_CORE_WEAK_LIST_H_
