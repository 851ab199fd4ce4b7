#ifndef BERTH_TRANSFER_WATCHLIST_H_
#define BERTH_TRANSFER_WATCHLIST_H_

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <list>
#include <utility>

namespace berth::internal {

// Things that wait for the application's streams, and are polled. They mostly
// end in order, but need not. Not thread-safe.
template <typename T>
class Watchlist {
 public:
  Watchlist() = default;
  Watchlist(const Watchlist&) = delete;
  Watchlist& operator=(const Watchlist&) = delete;

  void Add(T item) { items_.push_back(std::move(item)); }
  bool empty() const { return items_.empty(); }

  // Removes the items for which `ended` is true, and returns whether there were
  // any. It asks about the oldest ones, and then a few others in turn.
  template <typename Ended>
  bool Poll(Ended ended) {
    constexpr size_t kOthersPerPoll = 16;
    const size_t before = items_.size();
    while (!items_.empty() && ended(items_.front())) Erase(items_.begin());
    for (size_t left = std::min(kOthersPerPoll + 1, items_.size()); left > 1;
         --left) {
      if (turn_ == items_.end()) turn_ = items_.begin();
      if (turn_ == items_.begin()) ++turn_;
      const auto item = turn_++;
      if (ended(*item)) Erase(item);
    }
    return items_.size() != before;
  }

  // The same, asking about every item.
  template <typename Ended>
  bool PollAll(Ended ended) {
    turn_ = items_.end();
    return items_.remove_if(ended) != 0;
  }

 private:
  using Iterator = typename std::list<T>::iterator;

  void Erase(Iterator item) {
    if (item == turn_) ++turn_;
    items_.erase(item);
  }

  std::list<T> items_;
  Iterator turn_ = items_.end();
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_WATCHLIST_H_
