// Not part of the public interface.

#ifndef BERTH_INTERNAL_REF_PTR_H_
#define BERTH_INTERNAL_REF_PTR_H_

#include <atomic>
#include <concepts>
#include <cstdint>
#include <utility>

namespace berth::internal {

// An object that counts its own references, so that code which has only a raw
// pointer to the object, such as a request, can take a new reference.
class RefCounted {
 public:
  RefCounted() = default;
  RefCounted(const RefCounted&) = delete;
  RefCounted& operator=(const RefCounted&) = delete;

  void Ref() const { references_.fetch_add(1, std::memory_order_relaxed); }
  void Unref() const {
    if (references_.fetch_sub(1, std::memory_order_acq_rel) == 1) delete this;
  }

 protected:
  virtual ~RefCounted() = default;

 private:
  mutable std::atomic<uint32_t> references_ = 1;
};

template <typename T>
class RefPtr {
 public:
  RefPtr() = default;
  explicit RefPtr(T* object) : object_(object) {
    if (object_ != nullptr) object_->Ref();
  }
  RefPtr(const RefPtr& other) : RefPtr(other.object_) {}
  RefPtr(RefPtr&& other) noexcept
      : object_(std::exchange(other.object_, nullptr)) {}
  template <std::derived_from<T> U>
  RefPtr(RefPtr<U> other)  // NOLINT(google-explicit-constructor): an upcast.
      : object_(std::exchange(other.object_, nullptr)) {}
  RefPtr& operator=(RefPtr other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~RefPtr() {
    if (object_ != nullptr) object_->Unref();
  }

  T* get() const { return object_; }
  T& operator*() const { return *object_; }
  T* operator->() const { return object_; }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  template <typename>
  friend class RefPtr;
  template <typename U, typename... Args>
  friend RefPtr<U> MakeRef(Args&&... args);

  T* object_ = nullptr;
};

template <typename T, typename... Args>
RefPtr<T> MakeRef(Args&&... args) {
  // A new object's count starts at 1, so adopt that reference without a Ref().
  RefPtr<T> first;
  first.object_ = new T(std::forward<Args>(args)...);
  return first;
}

}  // namespace berth::internal

#endif  // BERTH_INTERNAL_REF_PTR_H_
