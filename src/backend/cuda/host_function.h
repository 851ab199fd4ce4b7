#ifndef BERTH_BACKEND_CUDA_HOST_FUNCTION_H_
#define BERTH_BACKEND_CUDA_HOST_FUNCTION_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "core/worker_pool.h"

namespace berth::internal::cuda {

// A host function that a graph may call any number of times. After a GPU fault
// nothing shows when the last call has ended, so a HostFunction may be
// destroyed at any time: a running call finishes safely, and later calls do
// nothing.
class HostFunction {
 public:
  explicit HostFunction(Task function) {
    LiveFunctions& live = LiveFunctions::Get();
    const std::lock_guard lock(live.mutex);
    key_ = ++live.last_key;
    live.by_key[key_] = std::make_shared<Task>(std::move(function));
  }

  HostFunction(const HostFunction&) = delete;
  HostFunction& operator=(const HostFunction&) = delete;
  ~HostFunction() {
    LiveFunctions& live = LiveFunctions::Get();
    std::unique_lock lock(live.mutex);
    const auto destroyed_after_unlocking = live.by_key.extract(key_);
    lock.unlock();
  }

  // Pass Call to cuLaunchHostFunc as the function, and key() as the user data.
  static void Call(void* key) {
    LiveFunctions& live = LiveFunctions::Get();
    std::unique_lock lock(live.mutex);
    const auto found = live.by_key.find(reinterpret_cast<uintptr_t>(key));
    if (found == live.by_key.end()) return;
    const std::shared_ptr<Task> function = found->second;
    lock.unlock();
    (*function)();
  }

  void* key() const { return reinterpret_cast<void*>(key_); }

 private:
  struct LiveFunctions {
    // Never destroyed, since the driver's threads run until the very end.
    static LiveFunctions& Get() {
      static auto* const live = new LiveFunctions();
      return *live;
    }

    std::mutex mutex;
    std::map<uintptr_t, std::shared_ptr<Task>> by_key;
    uintptr_t last_key = 0;
  };

  uintptr_t key_;
};

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_HOST_FUNCTION_H_
