#ifndef BERTH_ACTORS_DEADLINES_H_
#define BERTH_ACTORS_DEADLINES_H_

#include <cstddef>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "berth/internal/future_state.h"
#include "core/clock.h"
#include "core/spin.h"

namespace berth::internal {

// Requests with a deadline. The supervisor times these requests out when their
// device's actor is blocked in a driver call. Thread-safe.
class Deadlines {
 public:
  // `expire` fails `request` as timed out, or returns false to be retried.
  void Add(RefPtr<FutureCore> request, Instant deadline,
           absl::AnyInvocable<bool()> expire);

  // Calls `expire` for each unanswered request whose deadline has passed.
  void Expire(Instant now);
  void Clear() { TakeAll(); }

 private:
  struct Entry {
    RefPtr<FutureCore> request;
    Instant deadline;
    absl::AnyInvocable<bool()> expire;
  };

  static constexpr size_t kMinSweepSize = 64;

  std::vector<Entry> TakeAll();

  SpinLock mutex_;
  // Answered requests stay in this list, so that answering needs no lock. Add
  // removes the answered requests each time the list has doubled in size.
  std::vector<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  size_t sweep_at_ ABSL_GUARDED_BY(mutex_) = kMinSweepSize;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_DEADLINES_H_
