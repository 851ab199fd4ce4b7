#include <cstddef>
#include <vector>

#include "bench/allocation.h"
#include "bench/measure.h"
#include "bench/ordering/scenario.h"
#include "berth/berth.h"
#include "core/status_macros.h"

namespace berth::bench {

Costs ArenaOnStreams(size_t count) {
  constexpr size_t kBytes = 4096;
  constexpr size_t kPairs = 80'000;
  // Room for a slab for each stream. The host backs only what is touched.
  BERTH_ASSIGN_OR_RETURN(const Service service,
                         Service::Start({.devices = "cpu=64GiB"}));
  // On the cpu back end a stream is only a key, so any distinct address works.
  std::vector<StreamView> streams(count);
  for (StreamView& stream : streams) {
    stream = reinterpret_cast<CUstream_st*>(&stream);
  }
  Arena arena(service.device(0));
  std::vector<RawBuffer> live(count);
  const auto replace = [&](size_t pairs) -> absl::Status {
    for (size_t pair = 0; pair < pairs; ++pair) {
      const size_t i = pair % count;
      BERTH_RETURN_IF_ERROR(arena.Free(live[i].data, streams[i]));
      BERTH_ASSIGN_OR_RETURN(void* const data,
                             arena.Allocate(kBytes, streams[i]));
      live[i] = {static_cast<std::byte*>(data), kBytes};
    }
    return absl::OkStatus();
  };
  BERTH_RETURN_IF_ERROR(replace(2 * count));
  BERTH_ASSIGN_OR_RETURN(const double seconds,
                         Time([&] { return replace(kPairs); }));
  BERTH_RETURN_IF_ERROR(CheckBuffers(live, kHostAccess));
  return std::vector<Cost>{{"each allocate and free", Divide(seconds, kPairs)}};
}

}  // namespace berth::bench
