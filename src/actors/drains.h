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
  // `handle` must outlive it.
  explicit Drains(DeviceHandle& device) : device_(device) {}

  void Add(message::Drain drain);
  // The service is shutting down.
  void EndWaits() { waits_ended_ = true; }

  // Answers those that are over, and returns when to call it again.
  Instant Advance(Instant now);
  // True now and then while any wait, since arenas say nothing when they have
  // slabs to spare.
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
