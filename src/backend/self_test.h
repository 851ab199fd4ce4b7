// Blocking self-tests of copy paths that can report success yet lose data.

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
  // Prefers a VMM page, since freeing a plain allocation waits for kernels.
  static absl::StatusOr<std::unique_ptr<Scratch>> Open(MemorySource& source,
                                                       uint64_t bytes);
  // Like Open, but always maps a VMM page, which `source` must support.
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

// Writes nonzero bytes that differ from the previous call's, so that data left
// by an earlier self-test cannot pass.
void FillSelfTestPattern(std::span<std::byte> bytes);
absl::Status CheckSelfTestBytes(const void* actual, const void* expected,
                                size_t bytes);

// Blocks until `count` more batches have finished.
absl::Status AwaitBatches(CopyQueue& queue, size_t count);

// Copies to the device and back by `route`, at several alignments, and checks
// the bytes. `device` holds kSelfTestBytes, and `pinned` twice that.
absl::Status TryRoute(CopyQueue& queue, Route route, std::byte* pinned,
                      std::byte* device);

// Enables peer access, copies over the link, and checks the bytes. Some PCIe
// switches and IOMMU settings drop peer traffic without an error.
absl::Status TestPeerLink(Processor& to, Processor& from);

}  // namespace berth::internal

#endif  // BERTH_BACKEND_SELF_TEST_H_
