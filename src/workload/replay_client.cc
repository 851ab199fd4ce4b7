#include "workload/replay_client.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <map>
#include <memory>
#include <utility>

#include "core/status_macros.h"
#include "workload/virtual_time.h"

namespace berth::workload {
namespace {

using internal::Clock;
using internal::Instant;

// A sleeping client wakes this often, to stop if another client has failed.
constexpr Nanos kLongestSleep = std::chrono::milliseconds(100);

// A thread-safe queue of replies. Callbacks share it, and may outlive a client.
template <typename Reply>
class Inbox {
 public:
  void Put(Reply reply) {
    const std::lock_guard lock(mutex_);
    replies_.push_back(std::move(reply));
    arrived_.notify_one();
  }

  std::vector<Reply> TakeAll(Nanos timeout) {
    std::unique_lock lock(mutex_);
    if (timeout > Nanos::zero()) {
      arrived_.wait_for(lock, timeout, [this] { return !replies_.empty(); });
    }
    return std::exchange(replies_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::vector<Reply> replies_;
};

template <typename Fleet>
class ReplayClient {
 public:
  ReplayClient(const Fleet& fleet, ReplayRun& run, size_t first_request,
               Verifier<Fleet> verifier)
      : fleet_(fleet),
        run_(run),
        requests_(run.trace.requests),
        next_request_(first_request),
        verifier_(std::move(verifier)) {}

  absl::StatusOr<Verification> Run() && {
    while (!run_.stopped &&
           (has_arrivals() || !live_.empty() || unanswered_ > 0)) {
      BERTH_RETURN_IF_ERROR(Step());
    }
    BERTH_ASSIGN_OR_RETURN(Verification result, verifier_.Finish());
    if (result.first_mismatch) result.first_mismatch->id %= requests_.size();
    const std::lock_guard lock(run_.mutex);
    run_.most_lag = std::max(run_.most_lag, most_lag_);
    return result;
  }

 private:
  using Buffer = BufferOf<Fleet>;
  using Buffers = std::vector<Buffer>;

  struct Reply {
    size_t request;
    Nanos latency;
    absl::StatusOr<Buffers> buffers;
  };

  static absl::StatusOr<Buffers> AsList(absl::StatusOr<Buffers> list) {
    return list;
  }
  static absl::StatusOr<Buffers> AsList(absl::StatusOr<Buffer> buffer) {
    if (!buffer.ok()) return buffer.status();
    return Buffers{*std::move(buffer)};
  }

  bool has_arrivals() const { return next_request_ < requests_.size(); }
  bool may_wait() const { return run_.options.wait > absl::ZeroDuration(); }

  uint64_t PayloadId(size_t request, size_t part) const {
    return part * requests_.size() + request;
  }

  // Handles any replies, or else the next arrival or departure if it is due.
  absl::Status Step() {
    const Nanos arrival =
        has_arrivals() ? requests_[next_request_].arrival : kEndOfTime;
    const Nanos departure =
        live_.empty() ? kEndOfTime : live_.begin()->first.first;
    if (const std::optional<double> speed = run_.options.speed) {
      const Nanos early = Scaled(std::min(arrival, departure), 1 / *speed) -
                          (Clock::now() - run_.start);
      std::vector<Reply> replies =
          inbox_->TakeAll(std::min(early, kLongestSleep));
      for (Reply& reply : replies) {
        BERTH_RETURN_IF_ERROR(Accept(std::move(reply)));
      }
      if (!replies.empty() || early > Nanos::zero()) return absl::OkStatus();
      most_lag_ = std::max(most_lag_, -early);
    }
    if (!live_.empty() && departure <= arrival) return Depart();
    if (!has_arrivals()) return absl::OkStatus();
    return Arrive(
        std::exchange(next_request_, next_request_ + run_.options.clients));
  }

  absl::Status Arrive(size_t index) {
    // Wait for downloads first. One that still held a freed buffer would change
    // this allocation's address, and runs would not be repeatable.
    if (std::exchange(has_departed_, false) && run_.options.clients == 1) {
      BERTH_RETURN_IF_ERROR(verifier_.Finish().status());
    }
    const TraceRequest& request = requests_[index];
    const AllocateOptions hints = {
        .wait = run_.options.wait / run_.options.speed.value_or(1),
        .affinity_key = request.affinity_key,
        .priority = request.priority,
        .tenant = run_.trace.tenants[request.tenant]};
    const Instant sent = Clock::now();
    if (request.parts == 1) {
      return Await(index, sent,
                   fleet_.template Allocate<std::byte>(request.bytes, hints));
    }
    const std::vector<size_t> sizes(request.parts, request.bytes);
    return Await(index, sent, AllocatePod(fleet_, sizes, hints));
  }

  // Blocks for the reply, to keep allocations in trace order. A request that
  // may wait gets a callback instead, since it needs this client's frees.
  template <typename T>
  absl::Status Await(size_t request, Instant sent, Future<T> future) {
    const auto reply_of = [request, sent](absl::StatusOr<T> result) {
      return Reply{request, Clock::now() - sent, AsList(std::move(result))};
    };
    ++unanswered_;
    if (!may_wait()) return Accept(reply_of(future.Get()));
    future.Then([inbox = inbox_, reply_of](absl::StatusOr<T> result) {
      inbox->Put(reply_of(std::move(result)));
    });
    return absl::OkStatus();
  }

  absl::Status Accept(Reply reply) {
    --unanswered_;
    const absl::Status& status = reply.buffers.status();
    if (absl::IsResourceExhausted(status) || absl::IsDeadlineExceeded(status)) {
      CountEvents(2);
      return absl::OkStatus();
    }
    BERTH_RETURN_IF_ERROR(status);

    const TraceRequest& request = requests_[reply.request];
    const Nanos waited =
        may_wait() ? Scaled(reply.latency, *run_.options.speed) : Nanos();
    const Nanos start = CappedSum(request.arrival, waited);
    std::vector<int> devices;
    for (const Buffer& buffer : *reply.buffers) {
      if (std::cmp_greater_equal(buffer.device(), run_.devices))
        return FleetChangedError();
      BERTH_RETURN_IF_ERROR(
          verifier_.Write(PayloadId(reply.request, devices.size()), buffer));
      devices.push_back(buffer.device());
    }
    live_.emplace(std::pair(CappedSum(start, request.duration), reply.request),
                  *std::move(reply.buffers));
    {
      const std::lock_guard lock(run_.mutex);
      run_.counter.Place(start, reply.request, devices);
      run_.latencies.push_back(reply.latency);
    }
    CountEvents(1);
    return absl::OkStatus();
  }

  // Checks and frees the next buffers to depart. The download keeps the memory
  // until it ends; an allocation that needs it waits, and is not rejected.
  absl::Status Depart() {
    const auto entry = live_.extract(live_.begin());
    const auto [time, request] = entry.key();
    has_departed_ = true;
    size_t part = 0;
    for (const Buffer& buffer : entry.mapped()) {
      BERTH_RETURN_IF_ERROR(
          verifier_.Check(PayloadId(request, part++), buffer));
      const std::lock_guard lock(run_.mutex);
      run_.counter.Free(time, request, buffer.device());
    }
    CountEvents(1);
    return absl::OkStatus();
  }

  void CountEvents(uint64_t events) {
    if (!run_.options.on_progress) return;
    const std::lock_guard lock(run_.mutex);
    run_.events_done += events;
    run_.options.on_progress(run_.events_done, 2 * requests_.size());
  }

  const Fleet& fleet_;
  ReplayRun& run_;
  const std::vector<TraceRequest>& requests_;
  size_t next_request_;
  Verifier<Fleet> verifier_;
  // Whether any request has departed since the last arrival.
  bool has_departed_ = false;
  const std::shared_ptr<Inbox<Reply>> inbox_ = std::make_shared<Inbox<Reply>>();
  size_t unanswered_ = 0;
  // The allocated buffers, keyed by departure time and request index.
  std::map<std::pair<Nanos, size_t>, Buffers> live_;
  Nanos most_lag_ = {};
};

}  // namespace

template <typename Fleet>
absl::StatusOr<Verification> RunClient(const Fleet& fleet, ReplayRun& run,
                                       size_t client,
                                       Verifier<Fleet> verifier) {
  absl::StatusOr<Verification> result =
      ReplayClient<Fleet>(fleet, run, client, std::move(verifier)).Run();
  if (!result.ok()) run.stopped = true;
  return result;
}

template absl::StatusOr<Verification> RunClient(const Service&, ReplayRun&,
                                                size_t, Verifier<Service>);
template absl::StatusOr<Verification> RunClient(const Cluster&, ReplayRun&,
                                                size_t, Verifier<Cluster>);

}  // namespace berth::workload
