#ifndef BERTH_TRANSFER_WATCHLIST_H_
#define BERTH_TRANSFER_WATCHLIST_H_

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <list>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "core/clock.h"

namespace berth::internal {

// Things that wait for the application's streams, and are polled. Those of one
// stream end in order, so a poll asks about the oldest of each stream, however
// many are behind it. Not thread-safe.
template <typename T>
class Watchlist {
 public:
  Watchlist() = default;
  Watchlist(const Watchlist&) = delete;
  Watchlist& operator=(const Watchlist&) = delete;

  // `stream` is as Fence::stream_id gives it.
  void Add(T item, const void* stream) {
    Queue*& known = by_stream_[stream];
    if (known == nullptr || stream == nullptr)
      known = &queues_.emplace_back(stream);
    known->items.push_back(std::move(item));
    ++known->extra_probes;
  }
  bool empty() const { return queues_.empty(); }

  // Removes the items for which `ended` is true, and returns whether there were
  // any. It looks at a few streams, so a round over many takes several calls.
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
    // Long rounds take up at most a quarter of the time.
    next_round_ = now + 3 * (now - round_began_);
    return any;
  }
  // Whether Poll should be called again without a sleep.
  bool is_mid_round() const { return left_in_round_ != 0; }

  // Asks about every item.
  template <typename Ended>
  void PollAll(Ended ended) {
    left_in_round_ = 0;
    for (auto next = queues_.begin(); next != queues_.end();) {
      const auto queue = next++;
      queue->items.remove_if(ended);
      queue->next_probe = queue->items.end();
      if (queue->items.empty()) Erase(queue);
    }
  }

 private:
  struct Queue {
    explicit Queue(const void* id) : stream(id) {}

    // Those behind the oldest are probed in turn, because one may have been
    // cancelled, or have come from a thread that overtook another.
    template <typename Ended>
    bool Poll(Ended& ended) {
      const size_t before = items.size();
      while (!items.empty() && ended(items.front())) Erase(items.begin());
      const size_t probes = std::min(kMostProbes, 1 + 2 * extra_probes);
      extra_probes -= probes / 2;
      for (size_t i = 0; i < probes && i + 1 < items.size(); ++i) {
        if (next_probe == items.end()) next_probe = items.begin();
        if (next_probe == items.begin()) ++next_probe;
        const auto item = next_probe++;
        if (ended(*item)) Erase(item);
      }
      return items.size() != before;
    }
    void Erase(typename std::list<T>::iterator item) {
      if (item == next_probe) ++next_probe;
      items.erase(item);
    }

    static constexpr size_t kMostProbes = 129;

    const void* const stream;
    std::list<T> items;
    typename std::list<T>::iterator next_probe = items.end();
    // Each new item pays for two, so cancelled ones cannot pile up.
    size_t extra_probes = 0;
  };

  void Erase(typename std::list<Queue>::iterator queue) {
    by_stream_.erase(queue->stream);
    queues_.erase(queue);
  }

  // The one whose turn is next comes first.
  std::list<Queue> queues_;
  absl::flat_hash_map<const void*, Queue*> by_stream_;
  size_t left_in_round_ = 0;
  Instant round_began_;
  Instant next_round_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_WATCHLIST_H_
