// What a scheduler asks of placement, beyond one buffer.

#ifndef BERTH_PLACEMENT_H_
#define BERTH_PLACEMENT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "berth/internal/view.h"

namespace berth {

// Where the members of a group go. A cpu device counts as a GPU of its own,
// linked to the other cpu devices.
enum class Spread : uint8_t {
  kOneDevice,
  kDistinctGpus,
  // Distinct GPUs, each of which the driver says can reach every other.
  kLinkedGpus,
};

// As the size of a reservation: a device on which nothing else is live.
inline constexpr uint64_t kWholeDevice = ~uint64_t{0};

// A counted handle on memory that is booked and not mapped, for a job that
// allocates its own. Dropping the last handle ends the booking. It may be
// copied and dropped on any thread, and outlive the service.
class Reservation {
 public:
  using Wire = internal::View;

  // Books nothing.
  Reservation() = default;
  explicit Reservation(internal::View view) : view_(std::move(view)) {}

  // The index for Service::device(), or -1.
  int device() const { return view_.device(); }
  uint64_t bytes() const { return view_.bytes(); }

 private:
  internal::View view_;
};

// What placement makes of one device for a request.
struct Verdict {
  int device = 0;
  // The policy's score, where lower is better. Unset if the device is ruled
  // out.
  std::optional<double> score = std::nullopt;
  // Why it is.
  std::string why_not = {};
};

// One for each device, in order.
using Explanation = std::vector<Verdict>;

}  // namespace berth

#endif  // BERTH_PLACEMENT_H_
