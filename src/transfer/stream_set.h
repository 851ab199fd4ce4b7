#ifndef BERTH_TRANSFER_STREAM_SET_H_
#define BERTH_TRANSFER_STREAM_SET_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "transfer/peer_waits.h"
#include "transfer/route_chooser.h"
#include "transfer/stream_batcher.h"

namespace berth::internal {

// All of one device's stream batchers. Each direction has its own, so that
// uploads overlap downloads. Not thread-safe.
class StreamSet {
 public:
  // The first two arguments must outlive this object.
  StreamSet(Processor& processor, EngineCounters& counters,
            std::function<void()> wake)
      : processor_(processor),
        counters_(counters),
        wake_(std::move(wake)),
        routes_(processor.properties().capabilities,
                processor.has_copy_engines()) {}

  // Creates the device's own streams. That pins memory, and so blocks.
  absl::Status Open();

  // The stream for a job within this device, or to or from host memory.
  StreamBatcher& For(Direction direction, bool urgent, uint64_t bytes);
  // The stream for reading a peer's memory, into this device (kPeer) or into
  // host memory (kDown). Created on first use.
  absl::StatusOr<StreamBatcher*> From(Processor& source, Direction direction);

  // Called when a stream on a peer GPU fails.
  using PeerFailed = std::function<void(const Processor&, const absl::Status&)>;
  void Retire(Instant now, Progress& progress, const PeerFailed& peer_failed);
  void Submit(Instant now, Progress& progress);

  EngineCounters& counters() const { return counters_; }
  bool idle() const;
  uint32_t active_streams() const;
  // The earliest StreamBatcher::waiting_since of this GPU's own streams, and
  // the same for the streams that this engine runs on each other GPU.
  Instant waiting_since() const;
  PeerWaits::List peer_waits() const;
  // The first fatal error on this device's own processor.
  const absl::Status& failure() const { return failure_; }

 private:
  struct Member {
    StreamBatcher batcher;
    // The peer GPU that the stream is on, or null if it is on this device.
    const Processor* peer;
  };

  absl::StatusOr<StreamBatcher*> Add(Processor& owner,
                                     StreamBatcher::Setup setup);

  Processor& processor_;
  EngineCounters& counters_;
  const std::function<void()> wake_;
  RouteChooser routes_;
  std::vector<std::unique_ptr<Member>> members_;
  StreamBatcher* urgent_up_ = nullptr;
  StreamBatcher* urgent_down_ = nullptr;
  StreamBatcher* up_ = nullptr;
  StreamBatcher* down_ = nullptr;
  StreamBatcher* within_ = nullptr;
  StreamBatcher* zero_ = nullptr;
  std::map<std::pair<const Processor*, Direction>, StreamBatcher*> from_;
  Instant now_;
  absl::Status failure_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_STREAM_SET_H_
