// Scenarios with deep queues, on the cpu back end. Each starts a service of its
// own, queues `count` requests, and checks every status and the bytes.

#ifndef BERTH_BENCH_ORDERING_SCENARIO_H_
#define BERTH_BENCH_ORDERING_SCENARIO_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace berth::bench {

struct Cost {
  // The suffix of the row's name.
  std::string what;
  double seconds = 0;
  // Whether the cost should be independent of how many requests are queued.
  bool constant = true;
  std::string note = {};
};

// A scenario's costs, which are in the same order for every `count`.
using Costs = absl::StatusOr<std::vector<Cost>>;

// In lists.cc.

enum class ListStart : uint8_t { kAtOnce, kAfterBusyStream };
// Queues CopyLists on disjoint, shuffled blocks of the same 32 pairs of
// buffers, and then an urgent list, which never waits for the stream.
Costs QueuedLists(size_t count, ListStart start);
// One list of `count` AddBlocks calls, from four devices into one host buffer.
Costs ListAcrossDevices(size_t count);

// In blocked_work.cc.

// Requests that all touch one buffer.
enum class Backlog : uint8_t {
  kFills,
  // In turn, a write to one element and a read of the whole buffer.
  kOverlappingCopies,
  // Reads, each cancelled and answered before the next is sent.
  kCancelledCopies,
};
// The backlog waits for a busy stream, while copies of other bytes are timed.
Costs BehindBusyStream(size_t count, Backlog backlog);
// The backlog waits for a Migrate, which waits for room. Then another buffer is
// saved and dropped to make that room.
Costs BehindMigration(size_t count, Backlog backlog);

// Writes to shuffled words of one buffer wait for a busy stream. Then an urgent
// read of all of it comes, which makes each of them urgent.
Costs UrgentReadOfShuffledWrites(size_t count);

enum class StreamWaiter : uint8_t { kCopy, kRecordUse };
// Queues `count` waiters on a busy stream, and measures how late a copy that
// follows another stream finishes.
Costs BesideStreamWaiters(size_t count, StreamWaiter waiter);

// In cancellation.cc. Each cancels its requests from the last to the first.

// Overlapping copies behind a busy stream.
Costs CancelCopies(size_t count);

enum class MemoryHolder : uint8_t { kApplication, kRunningCopy };
// Allocations that wait for a buffer that fills the device.
Costs CancelAllocations(size_t count, MemoryHolder holder);

// In snapshot.cc.

// Places allocations on one device while another lists its `count` buffers.
Costs PlacementBesideSnapshot(size_t count);

// In arena_streams.cc.

// Allocates and frees from one Arena, on each of `count` streams in turn.
Costs ArenaOnStreams(size_t count);

}  // namespace berth::bench

#endif  // BERTH_BENCH_ORDERING_SCENARIO_H_
