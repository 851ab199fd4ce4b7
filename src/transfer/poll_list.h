#ifndef BERTH_TRANSFER_POLL_LIST_H_
#define BERTH_TRANSFER_POLL_LIST_H_

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "berth/backend/copy_queue.h"
#include "core/clock.h"

namespace berth::internal {

// Items that wait for fences in the application's streams. A stream passes its
// fences in order, so a poll checks the first item of each stream and only a
// sample of the rest. Not thread-safe.
template <typename T>
class PollList {
 public:
  PollList() = default;
  PollList(const PollList&) = delete;
  PollList& operator=(const PollList&) = delete;

  void Add(T item, backend::Fence::Position position) {
    Queue*& known = by_stream_[position.stream];
    if (known == nullptr || position.stream == nullptr)
      known = &queues_.emplace_back(position.stream);
    known->items.emplace_hint(known->items.end(), position.index,
                              std::move(item));
    known->probes_due += 2;
  }
  bool empty() const { return queues_.empty(); }

  // Removes the items for which `ended` is true, and returns whether there were
  // any. A call checks only a few streams, so a full round takes several calls.
  template <typename Ended>
  bool Poll(Instant now, Ended ended) {
    if (left_in_round_ == 0) {
      if (queues_.empty() || now < next_round_) return false;
      left_in_round_ = queues_.size();
      round_began_ = now;
    }
    constexpr size_t kStreamsPerPoll = 16;
    bool any = false;
    for (size_t left = std::min(kStreamsPerPoll, left_in_round_); left != 0;
         --left, --left_in_round_) {
      const auto queue = queues_.begin();
      queues_.splice(queues_.end(), queues_, queue);
      any |= queue->Poll(ended);
      if (queue->items.empty()) Erase(queue);
    }
    // Pause in proportion to the round's length, to leave time for other work.
    constexpr std::chrono::milliseconds kLongestPause(50);
    next_round_ = now + std::min<Clock::duration>(3 * (now - round_began_),
                                                  kLongestPause);
    return any;
  }
  // Whether Poll should be called again without a sleep.
  bool is_mid_round() const { return left_in_round_ != 0; }

  // Like Poll, but checks every stream in this one call.
  template <typename Ended>
  void PollAll(Ended ended) {
    left_in_round_ = 0;
    for (auto next = queues_.begin(); next != queues_.end();) {
      const auto queue = next++;
      queue->Poll(ended);
      if (queue->items.empty()) Erase(queue);
    }
  }

 private:
  // One stream's items, sorted by their fence's position in the stream.
  using Items = std::multimap<uint64_t, T>;

  struct Queue {
    explicit Queue(const void* id) : stream(id) {}

    // Items after the first are probed round-robin, to find cancelled ones.
    template <typename Ended>
    bool Poll(Ended& ended) {
      constexpr size_t kFewestProbes = 4;
      constexpr size_t kMostProbes = 128;
      const size_t before = items.size();
      while (!items.empty() && ended(items.begin()->second))
        Erase(items.begin());
      const size_t probes = std::clamp(probes_due, kFewestProbes, kMostProbes);
      probes_due -= std::min(probes, probes_due);
      for (size_t i = 0; i < probes && i + 1 < items.size(); ++i) {
        if (next_probe == items.end()) next_probe = items.begin();
        if (next_probe == items.begin()) ++next_probe;
        const auto item = next_probe++;
        if (ended(item->second)) Erase(item);
      }
      return items.size() != before;
    }
    void Erase(typename Items::iterator item) {
      if (item == next_probe) ++next_probe;
      items.erase(item);
    }

    const void* const stream;
    Items items;
    typename Items::iterator next_probe = items.end();
    // How many items to check out of order. Rises by two for each added item,
    // so that cancelled items are removed faster than new items arrive.
    size_t probes_due = 0;
  };

  void Erase(typename std::list<Queue>::iterator queue) {
    by_stream_.erase(queue->stream);
    queues_.erase(queue);
  }

  // Round-robin: the next queue to poll is first.
  std::list<Queue> queues_;
  absl::flat_hash_map<const void*, Queue*> by_stream_;
  size_t left_in_round_ = 0;
  Instant round_began_;
  Instant next_round_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_POLL_LIST_H_
