#include "simulation/reply_checker.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "berth/reason.h"

namespace berth::simulation {
namespace {

using Kind = RequestInfo::Kind;

// How late after its deadline a reply may come: the supervisor's slack, two of
// its ticks, and the simulated threads' delays.
constexpr Duration kLateness = 70ms;

const char* NameOf(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return "reply: OK";
    case absl::StatusCode::kCancelled:
      return "reply: Cancelled";
    case absl::StatusCode::kDeadlineExceeded:
      return "reply: DeadlineExceeded";
    case absl::StatusCode::kResourceExhausted:
      return "reply: ResourceExhausted";
    case absl::StatusCode::kDataLoss:
      return "reply: DataLoss";
    case absl::StatusCode::kFailedPrecondition:
      return "reply: FailedPrecondition";
    case absl::StatusCode::kUnavailable:
      if (ReasonOf(status) == Reason::kQueueFull) return "reply: queue full";
      return ReasonOf(status) == Reason::kStalled ? "reply: stalled"
                                                  : "reply: draining";
    default:
      return "reply: the driver's error";
  }
}

}  // namespace

void ReplyChecker::Poll() {
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    if (!entry->answered && entry->poll) entry->poll();
    entry = entry->answered ? entries_.erase(entry) : std::next(entry);
  }
}

void ReplyChecker::CancelAny() {
  if (entries_.empty()) return;
  Entry& entry =
      *std::next(entries_.rbegin(),
                 static_cast<ptrdiff_t>(world_.Skewed(entries_.size()) - 1));
  world_.Count("client: cancel", entry.number);
  entry.cancelled = true;
  entry.canceller.Cancel();
}

void ReplyChecker::Verify(const RequestInfo& request,
                          const absl::Status& status) const {
  RequireCause(Entry{request, sent_, {}, /*at_call=*/true}, status);
}

void ReplyChecker::RequireAllAnswered() const {
  for (const Entry& entry : entries_) {
    if (!entry.answered) Fail(entry, "was never answered");
  }
}

ReplyChecker::Entries::iterator ReplyChecker::Open(const RequestInfo& request,
                                                   Canceller canceller,
                                                   bool at_call) {
  world_.Count(request.name, ++sent_);
  world_.Note("  on pools", request.pools.to_ulong());
  ++unanswered_;
  return entries_.insert(entries_.end(),
                         Entry{request, sent_, std::move(canceller), at_call});
}

void ReplyChecker::Close(Entries::iterator entry, const absl::Status& status) {
  world_.Require(world_.role() != Role::kActor, "a callback ran on an actor");
  world_.Count(NameOf(status), entry->number);
  if (!status.ok()) world_.Note("  because", 0, status.message());
  entry->answered = true;
  --unanswered_;
  RequireCause(*entry, status);
  CheckDeadline(*entry, status);
  if (entry->kind == Kind::kSynchronize && status.ok()) CheckBarrier(*entry);
}

void ReplyChecker::RequireCause(const Entry& entry,
                                const absl::Status& status) const {
  if (!status.ok() && !HasCause(entry, status))
    Fail(entry, absl::StrCat("had no cause to get ", status.ToString()));
}

bool ReplyChecker::HasCause(const Entry& entry,
                            const absl::Status& status) const {
  const bool injected = absl::StrContains(status.message(), kInjected);
  const bool allocates = entry.kind == Kind::kAllocation ||
                         entry.kind == Kind::kMigration ||
                         entry.kind == Kind::kSpilling || entry.uses_spillable;
  switch (status.code()) {
    case absl::StatusCode::kCancelled:
      if (entry.cancelled || (entry.kind == Kind::kDrain && has_resumed_))
        return true;
      // Shutdown cancels waits at once, and other requests when it runs out of
      // time.
      return stopping_ &&
             (allocates || entry.kind == Kind::kDrain ||
              world_.now() >= stop_by_ || machine_.HasStalledOrBlocked());
    case absl::StatusCode::kDeadlineExceeded:
      return world_.now() >= entry.deadline;
    case absl::StatusCode::kResourceExhausted:
      // MemoryClient checks refused allocations against the FreeMemoryModel.
      return allocates || injected;
    case absl::StatusCode::kUnavailable:
      return MayBeUnavailable(entry, status);
    case absl::StatusCode::kFailedPrecondition:
      return stopping_ && entry.at_call;
    case absl::StatusCode::kDataLoss:
      // Any processor may be the one that maps pinned memory.
      for (int device = 0; device < machine_.devices(); ++device) {
        if ((entry.pools[device] || entry.followed[device] ||
             entry.pools[kPinnedPool]) &&
            machine_.failed(machine_.layout().ordinals[device]))
          return injected;
      }
      return false;
    default:
      return absl::IsInternal(status) && injected;
  }
}

bool ReplyChecker::MayBeUnavailable(const Entry& entry,
                                    const absl::Status& status) const {
  switch (ReasonOf(status)) {
    case Reason::kQueueFull:
      // A migration queues its copy after the call, so can be refused later.
      // A save's reply comes from a worker even if its copy was refused at
      // once.
      return (entry.at_call || entry.kind == Kind::kMigration ||
              entry.kind == Kind::kSave) &&
             options_.max_queued_requests < Options().max_queued_requests;
    case Reason::kDraining:
      return has_drained_ && (entry.kind == Kind::kAllocation ||
                              entry.kind == Kind::kMigration);
    case Reason::kStalled:
      return machine_.HasStalledOrBlocked();
    default:
      return false;
  }
}

void ReplyChecker::CheckDeadline(const Entry& entry,
                                 const absl::Status& status) const {
  if (entry.deadline == internal::kNever) return;
  // A migration's `wait` limits only its allocation, not the copy after it.
  if (entry.kind == Kind::kMigration && !absl::IsDeadlineExceeded(status))
    return;
  // Nor does MakeResident's limit its wait for earlier requests and for moves.
  if (entry.kind == Kind::kSpilling) return;
  // A launch is not answered while its function runs, and that can block.
  if (entry.kind == Kind::kLaunch && machine_.HasMet(Machine::Trouble::kBlock))
    return;
  Duration allowed = kLateness;
  if ((entry.kind == Kind::kAllocation || entry.kind == Kind::kMigration) &&
      machine_.HasStalledOrBlocked()) {
    // An allocation that has found room runs on while its memory is mapped and
    // zeroed. Only devices have a watchdog to end that, and the watchdog times
    // each stall separately.
    if (entry.pools[kPinnedPool]) return;
    // A spill can wait behind a call that is pinning a host copy.
    if (spills_ && machine_.HasMet(Machine::Trouble::kBlock)) return;
    allowed += machine_.stalls_and_blocks() *
               absl::ToChronoNanoseconds(options_.stall_timeout);
  }
  world_.Count("checked: a deadline");
  if (world_.now() > entry.deadline + allowed) {
    Fail(entry,
         absl::StrCat("was answered ", (world_.now() - entry.deadline) / 1ms,
                      " ms after its deadline"));
  }
}

void ReplyChecker::CheckBarrier(const Entry& barrier) const {
  // A callback can get the Synchronize's reply before Poll sees earlier ones.
  if (!barrier.poll) return;
  for (const Entry& entry : entries_) {
    if (entry.number < barrier.number &&
        (entry.kind == Kind::kCopy || entry.kind == Kind::kLaunch) &&
        entry.pools == barrier.pools && entry.poll && !entry.answered)
      Fail(entry, "was overtaken by a Synchronize");
  }
}

void ReplyChecker::Fail(const Entry& entry, absl::string_view what) const {
  world_.Fail(
      absl::StrCat("request ", entry.number, " (", entry.name, ") ", what));
}

}  // namespace berth::simulation
