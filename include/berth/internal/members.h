// Not part of the public interface: the two ways that WhenAll holds futures.

#ifndef BERTH_INTERNAL_MEMBERS_H_
#define BERTH_INTERNAL_MEMBERS_H_

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/future.h"

namespace berth::internal {

// Holds futures of one type, and a slot for the result of each.
template <typename T>
class MemberList {
 public:
  using Result = std::conditional_t<std::is_void_v<T>, absl::Status,
                                    absl::StatusOr<std::vector<T>>>;

  explicit MemberList(std::vector<Future<T>> futures)
      : futures_(std::move(futures)), replies_(futures_.size()) {}

  template <typename Visit>
  void ForEach(Visit visit) const {
    for (const Future<T>& future : futures_) visit(future);
  }
  // Calls `visit(future, slot for its reply)` on each future.
  template <typename Visit>
  void Collect(Visit visit) {
    for (size_t i = 0; i < futures_.size(); ++i) {
      visit(futures_[i], replies_[i]);
    }
  }

  Result Take() {
    auto replies = std::move(replies_);
    if constexpr (std::is_void_v<T>) {
      absl::Status status;
      for (const absl::Status& reply : replies) status.Update(reply);
      return status;
    } else {
      std::vector<T> values;
      values.reserve(replies.size());
      for (absl::StatusOr<T>& reply : replies) {
        if (!reply.ok()) return std::move(reply).status();
        values.push_back(*std::move(reply));
      }
      return values;
    }
  }

  // The value that a consumed JoinedFuture holds: a list of one empty future,
  // so that reading the result again gives FailedPrecondition.
  static MemberList Consumed() { return MemberList(std::vector<Future<T>>(1)); }

 private:
  std::vector<Future<T>> futures_;
  std::vector<typename Future<T>::Result> replies_;
};

// Like MemberList, for futures of different types.
template <typename... T>
class MemberTuple {
 public:
  using Result = std::tuple<typename Future<T>::Result...>;

  explicit MemberTuple(Future<T>... futures)
      : futures_(std::move(futures)...) {}

  template <typename Visit>
  void ForEach(Visit visit) const {
    std::apply([&](const auto&... future) { (visit(future), ...); }, futures_);
  }
  template <typename Visit>
  void Collect(Visit visit) {
    [&]<size_t... I>(std::index_sequence<I...>) {
      (visit(std::get<I>(futures_), std::get<I>(replies_)), ...);
    }
    (std::index_sequence_for<T...>());
  }

  Result Take() { return std::move(replies_); }

  static MemberTuple Consumed() { return MemberTuple(Future<T>()...); }

 private:
  std::tuple<Future<T>...> futures_;
  Result replies_;
};

}  // namespace berth::internal

#endif  // BERTH_INTERNAL_MEMBERS_H_
