#include <algorithm>
#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "bench/measure.h"
#include "bench/ordering/scenario.h"
#include "berth/berth.h"
#include "core/status_macros.h"

namespace berth::bench {

Costs PlacementBesideSnapshot(size_t count) {
  constexpr size_t kInFlight = 1024;
  BERTH_ASSIGN_OR_RETURN(const Service service,
                         Service::Start({.devices = "cpu=2x1GiB"}));
  std::vector<DeviceRef<std::byte>> live;
  while (live.size() < count) {
    std::vector<Future<DeviceRef<std::byte>>> asked(
        std::min(kInFlight, count - live.size()));
    for (auto& future : asked)
      future = service.device(0).Allocate<std::byte>(1);
    for (auto& future : asked) {
      BERTH_ASSIGN_OR_RETURN(live.emplace_back(), future.Get());
    }
  }

  // These go to device 1, which is the least loaded.
  const auto place = [&] {
    return service.Allocate<std::byte>(1).Get().status();
  };
  BERTH_RETURN_IF_ERROR(place());
  Future<std::vector<LiveBuffer>> snapshot = service.device(0).Snapshot();
  double longest = 0;
  do {
    BERTH_ASSIGN_OR_RETURN(const double seconds, Time(place));
    longest = std::max(longest, seconds);
  } while (!snapshot.ready());
  BERTH_ASSIGN_OR_RETURN(const std::vector<LiveBuffer> listed, snapshot.Get());
  if (listed.size() != count)
    return absl::DataLossError("the snapshot does not list every buffer once");
  // Not constant: with few cores, OS scheduling delays dominate this figure.
  return std::vector<Cost>{{"longest placement", longest, /*constant=*/false}};
}

}  // namespace berth::bench
