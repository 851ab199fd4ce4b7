#ifndef BERTH_CORE_OBJECT_CACHE_H_
#define BERTH_CORE_OBJECT_CACHE_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <new>
#include <utility>

namespace berth::internal {

// Reuses the storage of deleted objects of type T, so that a steady stream of
// requests allocates nothing. Each thread has a free list. A thread that frees
// more than it allocates passes full lists to the others through a shared
// array, which is lock-free so that a forked child can use it. Thread-safe.
template <typename T>
class ObjectCache {
 public:
  static void* Allocate() {
    Local& own = local;
    if (own.first == nullptr && !Refill(own))
      return ::operator new(kBytes, kCacheLine);
    --own.size;
    return std::exchange(own.first, own.first->next);
  }

  static void Free(void* storage) {
    Local& own = local;
    if (own.size == own.capacity && !MakeRoom(own))
      return ::operator delete(storage, kCacheLine);
    ++own.size;
    own.first = new (storage) Link{own.first};
  }

 private:
#ifdef __SANITIZE_ADDRESS__
  // No caching under a sanitizer: reuse would hide a use after free.
  static constexpr size_t kListSize = 0;
#else
  // With up to this many requests in flight, a thread needs only its own list.
  static constexpr size_t kListSize = 256;
#endif

  // Objects take whole cache lines, to avoid false sharing between threads.
  static constexpr std::align_val_t kCacheLine{64};
  static constexpr size_t kBytes = (sizeof(T) + 63) / 64 * 64;

  struct Link {
    Link* next;
  };
  // Trivially destructible, because static destructors can still make requests.
  struct Local {
    Link* first = nullptr;
    size_t size = 0;
    // 0 until the thread's first use, and again once the thread is ending.
    size_t capacity = 0;
    bool opened = false;
  };
  struct ThreadEnd {
    ~ThreadEnd() {
      DeleteList(local.first);
      local = {.opened = true};
    }
  };

  // Sets up this thread's list on first use. False if the thread may not cache.
  static bool Open(Local& own) {
    if (!std::exchange(own.opened, true)) {
      thread_local const ThreadEnd end;
      own.capacity = kListSize;
    }
    return own.capacity != 0;
  }

  [[gnu::noinline]] static bool Refill(Local& own) {
    if (!Open(own)) return false;
    for (std::atomic<Link*>& list : full_lists) {
      if (list.load(std::memory_order_relaxed) == nullptr) continue;
      own.first = list.exchange(nullptr, std::memory_order_acquire);
      if (own.first == nullptr) continue;
      own.size = kListSize;
      return true;
    }
    return false;
  }

  [[gnu::noinline]] static bool MakeRoom(Local& own) {
    if (!Open(own)) return false;
    if (own.size == 0) return true;
    own.size = 0;
    Link* const full = std::exchange(own.first, nullptr);
    for (std::atomic<Link*>& list : full_lists) {
      Link* empty = nullptr;
      if (list.load(std::memory_order_relaxed) == nullptr &&
          list.compare_exchange_strong(empty, full, std::memory_order_release))
        return true;
    }
    DeleteList(full);
    return true;
  }

  static void DeleteList(Link* link) {
    while (link != nullptr)
      ::operator delete(std::exchange(link, link->next), kCacheLine);
  }

  static inline thread_local constinit Local local;
  static inline constinit std::array<std::atomic<Link*>, 16> full_lists = {};
};

}  // namespace berth::internal

#endif  // BERTH_CORE_OBJECT_CACHE_H_
