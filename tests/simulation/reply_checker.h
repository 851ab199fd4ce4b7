#ifndef BERTH_TESTS_SIMULATION_REPLY_CHECKER_H_
#define BERTH_TESTS_SIMULATION_REPLY_CHECKER_H_

#include <cstdint>
#include <list>
#include <type_traits>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "berth/future.h"
#include "berth/options.h"
#include "simulation/free_memory_model.h"
#include "simulation/machine.h"

namespace berth::simulation {

// The facts about a client's request that decide which replies are valid.
struct RequestInfo {
  enum class Kind : uint8_t {
    kAllocation,
    // An allocation and then copies into it: a migration or a load.
    kMigration,
    kCopy,
    // A copy to a file, which a worker then commits.
    kSave,
    kLaunch,
    // MakeResident, Spill or Discard.
    kSpilling,
    kSynchronize,
    kDrain,
    kQuery,
  };

  // Must be a string literal.
  const char* name;
  Kind kind;
  // The pools that the request may use.
  Pools pools;
  Instant deadline = internal::kNever;
  // The device of the stream that the request is ordered after, if any.
  Pools followed = {};
  // If set, even a copy or a launch can need memory, and may wait for it.
  bool uses_spillable = false;
};

// Checks that each request is answered once, in time, and fails only for a
// cause.
class ReplyChecker {
 public:
  // `options` must outlive the checker.
  ReplyChecker(Machine& machine, const Options& options, bool spills)
      : machine_(machine),
        world_(machine.world()),
        options_(options),
        spills_(spills) {}

  // Calls `on_reply` with the result: from Poll, or as the future's callback.
  template <typename T, typename OnReply>
  void Watch(const RequestInfo& request, Future<T> future, OnReply on_reply) {
    const auto entry = Open(request, future.canceller(), future.ready());
    auto finish = [this, entry, then = std::move(on_reply)](
                      typename Future<T>::Result result) mutable {
      if constexpr (std::is_void_v<T>) {
        Close(entry, result);
      } else {
        Close(entry, result.status());
      }
      then(std::move(result));
    };
    if (future.ready()) return finish(future.Get());
    if (world_.OneIn(4)) return future.Then(std::move(finish));
    entry->poll = [waited = std::move(future),
                   done = std::move(finish)]() mutable {
      if (waited.ready()) done(waited.Get());
    };
  }

  // Handles the replies that have come. Call it after each timer's turn.
  void Poll();
  void CancelAny();

  void NoteDrain() { has_drained_ = true; }
  void NoteResume() { has_resumed_ = true; }
  void NoteShutdown(Instant deadline) {
    stopping_ = true;
    stop_by_ = deadline;
  }

  // Fails the run if `status`, from a synchronous call, is an unexplained
  // error.
  void Verify(const RequestInfo& request, const absl::Status& status) const;

  // Whether `request` may by now be answered before its device work has ended.
  bool MayBeAnsweredEarly(const RequestInfo& request) const {
    return stopping_ || world_.now() >= request.deadline;
  }

  bool all_answered() const { return unanswered_ == 0; }
  void RequireAllAnswered() const;

 private:
  struct Entry : RequestInfo {
    uint64_t number = 0;
    Canceller canceller = {};
    bool at_call = false;
    bool cancelled = false;
    bool answered = false;
    absl::AnyInvocable<void()> poll = nullptr;
  };
  using Entries = std::list<Entry>;

  Entries::iterator Open(const RequestInfo& request, Canceller canceller,
                         bool at_call);
  void Close(Entries::iterator entry, const absl::Status& status);

  void RequireCause(const Entry& entry, const absl::Status& status) const;
  bool HasCause(const Entry& entry, const absl::Status& status) const;
  bool MayBeUnavailable(const Entry& entry, const absl::Status& status) const;
  void CheckDeadline(const Entry& entry, const absl::Status& status) const;
  void CheckBarrier(const Entry& barrier) const;
  [[noreturn]] void Fail(const Entry& entry, absl::string_view what) const;

  Machine& machine_;
  World& world_;
  const Options& options_;
  const bool spills_;
  // In the order of the calls.
  Entries entries_;
  uint64_t sent_ = 0;
  uint64_t unanswered_ = 0;
  bool has_drained_ = false;
  bool has_resumed_ = false;
  bool stopping_ = false;
  Instant stop_by_ = internal::kNever;
};

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_REPLY_CHECKER_H_
