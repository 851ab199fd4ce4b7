// Types for group allocations, reservations and Service::Explain.

#ifndef BERTH_PLACEMENT_H_
#define BERTH_PLACEMENT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "berth/internal/view.h"

namespace berth {

// How the members of a group are spread over devices. A cpu device counts as a
// GPU of its own, linked to the other cpu devices.
enum class Spread : uint8_t {
  kOneDevice,
  kDistinctGpus,
  // Distinct GPUs that all have peer access to each other.
  kLinkedGpus,
};

// Pass this as the size in Service::Reserve to reserve an entire device, which
// must have no other buffer or reservation.
inline constexpr uint64_t kWholeDevice = ~uint64_t{0};

// A reference-counted handle on device memory that Berth has set aside (booked)
// but not allocated, for a job that allocates that memory itself. Dropping the
// last handle ends the reservation. A handle may be copied and dropped on any
// thread, and may outlive the service.
class Reservation {
 public:
  using Wire = internal::View;

  // An empty handle, which reserves no memory.
  Reservation() = default;
  explicit Reservation(internal::View view) : view_(std::move(view)) {}

  // The index for Service::device(), or -1.
  int device() const { return view_.device(); }
  uint64_t bytes() const { return view_.bytes(); }

 private:
  internal::View view_;
};

// How placement rates one device for a request. See Service::Explain.
struct Verdict {
  int device = 0;
  // The policy's score, where lower is better. Unset if the device is ruled
  // out.
  std::optional<double> score = std::nullopt;
  // Why the device is ruled out. Empty if it is not.
  std::string why_not = {};
};

// One verdict for each device, in index order.
using Explanation = std::vector<Verdict>;

}  // namespace berth

#endif  // BERTH_PLACEMENT_H_
