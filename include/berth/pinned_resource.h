#ifndef BERTH_PINNED_RESOURCE_H_
#define BERTH_PINNED_RESOURCE_H_

#include <cstddef>
#include <map>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <span>
#include <string>

#include "berth/options.h"
#include "berth/pinned_buf.h"
#include "berth/service.h"

namespace berth {

// Allocates from the service's pool of pinned host memory, for std::pmr
// containers. Thread-safe. Allocations stay valid until this resource is
// destroyed, even if the service is destroyed first. Allocating may block, for
// up to `options.wait` or while more memory is pinned. As the standard
// requires, a failed allocation throws std::bad_alloc.
class PinnedResource final : public std::pmr::memory_resource {
 public:
  explicit PinnedResource(const Service& service, PinnedOptions options = {})
      : runtime_(service.runtime_),
        label_(options.label),
        tenant_(options.tenant),
        options_(options) {
    options_.label = label_;
    options_.tenant = tenant_;
  }

  // Returns a handle on `range` that Copy accepts. The handle is invalid unless
  // `range` lies within one live allocation of this resource.
  template <typename T>
  PinnedBuf<T> Share(std::span<T> range) const {
    return PinnedBuf<T>(ShareBytes(range.data(), range.size_bytes()));
  }

 private:
  void* do_allocate(size_t bytes, size_t alignment) override;
  void do_deallocate(void* pointer, size_t bytes, size_t alignment) override;
  bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }

  internal::View ShareBytes(const void* data, size_t bytes) const;

  const std::shared_ptr<internal::Runtime> runtime_;
  const std::string label_;
  const std::string tenant_;
  PinnedOptions options_;
  mutable std::mutex mutex_;
  std::map<const void*, internal::View> live_;
};

}  // namespace berth

#endif  // BERTH_PINNED_RESOURCE_H_
