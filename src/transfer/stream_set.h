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
  // The arguments must outlive it.
  StreamSet(Processor& processor, EngineCounters& counters)
      : processor_(processor),
        counters_(counters),
        routes_(processor.properties().capabilities) {}

  // Makes the stream batchers that need pinned memory, and so blocks.
  absl::Status Open();

  // For a job of `bytes` that stays on this device, or between it and the host.
  StreamBatcher& For(Direction direction, bool urgent, uint64_t bytes);
  // For reading another processor's memory: straight into this one's (kPeer),
  // or into the host's (kDown). Made on first use.
  absl::StatusOr<StreamBatcher*> From(Processor& source, Direction direction);

  // `peer_failed` is told when a stream batcher on another processor meets an
  // error.
  using PeerFailed = std::function<void(const Processor&, const absl::Status&)>;
  void Retire(Instant now, Progress& progress, const PeerFailed& peer_failed);
  void Submit(Instant now, Progress& progress);

  EngineCounters& counters() const { return counters_; }
  bool idle() const;
  uint32_t active_streams() const;
  // For this device's own processor.
  Instant waiting_since() const;
  PeerWaits::List peer_waits() const;
  // The first fatal error on this device's own processor.
  const absl::Status& failure() const { return failure_; }

 private:
  struct Member {
    StreamBatcher batcher;
    // Where its stream is, unless on this device's processor.
    const Processor* peer;
  };

  absl::StatusOr<StreamBatcher*> Add(Processor& owner,
                                     StreamBatcher::Setup setup);

  Processor& processor_;
  EngineCounters& counters_;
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
