#ifndef BERTH_CORE_WEAK_LIST_H_
#define BERTH_CORE_WEAK_LIST_H_

#include <pthread.h>

#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace berth::internal {

// A list of objects of type T, which does not keep them alive. Thread-safe.
template <typename T>
class WeakList {
 public:
  // The process-wide list. `Tag` tells apart two lists of one type. It is never
  // destroyed, so that static destructors can use it.
  template <typename Tag = void>
  static WeakList& Get() {
    static auto* const list = [] {
      // Hold the lock across fork, so that a child never finds it taken.
      const auto unlock = [] { Get<Tag>().mutex_.unlock(); };
      pthread_atfork([] { Get<Tag>().mutex_.lock(); }, unlock, unlock);
      return new WeakList();
    }();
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
  std::vector<std::weak_ptr<T>> TakeAll() {
    const std::lock_guard lock(mutex_);
    return std::exchange(objects_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<T>> objects_;
};

}  // namespace berth::internal

#endif  // BERTH_CORE_WEAK_LIST_H_
