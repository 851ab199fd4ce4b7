// Trials of routes that can report success and still not work. They block.

#ifndef BERTH_BACKEND_SELF_TEST_H_
#define BERTH_BACKEND_SELF_TEST_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/backend.h"

namespace berth::internal {

inline constexpr size_t kSelfTestBytes = 16384;

// Memory for a self-test, of at least the size asked for.
class Scratch {
 public:
  // A page where it can be, because freeing a slab waits for the application's
  // kernels.
  static absl::StatusOr<std::unique_ptr<Scratch>> Open(MemorySource& source,
                                                       uint64_t bytes);
  // Only a page. The source has virtual memory.
  static absl::StatusOr<std::unique_ptr<Scratch>> Page(MemorySource& source,
                                                       uint64_t bytes);

  Scratch() = default;
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  std::byte* data() const { return region_->data(); }

 private:
  static absl::StatusOr<std::unique_ptr<Scratch>> Map(
      std::unique_ptr<PageRange> range);

  std::unique_ptr<Region> region_;
  PageRange* mapped_ = nullptr;
};

// No byte is 0, and each call's pattern differs from the last one's, so that
// what an earlier self-test left in memory cannot pass.
void FillSelfTestPattern(std::span<std::byte> bytes);
absl::Status CheckSelfTestBytes(const void* actual, const void* expected,
                                size_t bytes);

// Waits until that many more batches have finished.
absl::Status AwaitBatches(CopyQueue& queue, size_t count);

// Copies by `route` at each kind of alignment, and checks the bytes. `device`
// has kSelfTestBytes, and `pinned` twice that.
absl::Status TryRoute(CopyQueue& queue, Route route, std::byte* pinned,
                      std::byte* device);

// Opens the direct link, copies over it, and checks the bytes. Some PCIe
// switches and IOMMU settings drop peer traffic without an error.
absl::Status TryLink(Processor& to, Processor& from);

}  // namespace berth::internal

#endif  // BERTH_BACKEND_SELF_TEST_H_
