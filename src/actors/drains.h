#ifndef BERTH_ACTORS_DRAINS_H_
#define BERTH_ACTORS_DRAINS_H_

#include <optional>
#include <vector>

#include "actors/device_handle.h"
#include "core/clock.h"
#include "messages/pool_messages.h"

namespace berth::internal {

// The Drain requests that wait for one pool to empty. Not thread-safe.
class Drains {
 public:
  // `device` must outlive this object.
  explicit Drains(DeviceHandle& device) : device_(device) {}

  void Add(message::Drain drain);
  // For shutdown: makes Advance cancel the drains that are still waiting.
  void EndWaits() { waits_ended_ = true; }

  // Answers the drains that have ended. Returns when to call it again.
  Instant Advance(Instant now);
  // Whether to ask the reclaimables for memory now. A drain has to poll them,
  // since an arena does not announce that it has unused slabs.
  bool IsTimeToReclaim(Instant now);

 private:
  std::optional<absl::Status> Outcome(const message::Drain& drain,
                                      Instant now) const;

  DeviceHandle& device_;
  std::vector<message::Drain> waiting_;
  Instant next_ask_;
  bool waits_ended_ = false;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_DRAINS_H_
