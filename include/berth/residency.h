#ifndef BERTH_RESIDENCY_H_
#define BERTH_RESIDENCY_H_

#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "berth/stream_view.h"

namespace berth {
namespace internal {
class PageHold;
}  // namespace internal

// A reference-counted handle that keeps pages of kSpillable buffers on their
// devices; see Service::MakeResident. It also keeps those buffers allocated.
// Once the last handle is dropped, the pages may be spilled. A handle may be
// copied and dropped on any thread, and may outlive the service.
class Residency {
 public:
  // An empty handle, which keeps nothing resident.
  Residency() = default;
  explicit Residency(std::shared_ptr<internal::PageHold> hold)
      : hold_(std::move(hold)) {}

  // Keeps the pages resident until the work now queued on `stream` has
  // finished, so the handle can be dropped at once. Fails as
  // DeviceRef::RecordUse does; then keep the handle until that work has
  // finished.
  absl::Status RecordUse(StreamView stream) const;

 private:
  std::shared_ptr<internal::PageHold> hold_;
};

}  // namespace berth

#endif  // BERTH_RESIDENCY_H_
