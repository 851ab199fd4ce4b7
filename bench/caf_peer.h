#ifndef BERTH_BENCH_CAF_PEER_H_
#define BERTH_BENCH_CAF_PEER_H_

#include "absl/status/statusor.h"
#include "bench/row.h"
#include "bench/settings.h"

namespace berth::bench {

// Nanoseconds for each message, when one thread streams them to a detached
// typed actor that only adds them up. No request by message can cost less.
absl::StatusOr<Peer> BareMessage(const Settings& settings);

}  // namespace berth::bench

#endif  // BERTH_BENCH_CAF_PEER_H_
