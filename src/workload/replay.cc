#include "workload/replay.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <system_error>
#include <utility>

#include "core/clock.h"
#include "core/errors.h"
#include "core/status_macros.h"

namespace berth::workload {
namespace {

using internal::Clock;
using internal::Instant;

// A sleeping client wakes this often, to stop if another client has failed.
constexpr Nanos kLongestSleep = std::chrono::milliseconds(100);

// What the clients of one replay share.
struct ReplayRun {
  const Trace& trace;
  const ReplayOptions& options;
  // The number of devices when the replay started.
  const size_t devices;
  OutcomeCounter counter;
  const Instant start = Clock::now();
  // Set when a client has failed, so that the rest give up.
  std::atomic<bool> stopped = false;

  // Guards `counter`, the members below, and calls of `options.on_progress`.
  std::mutex mutex = {};
  uint64_t events_done = 0;
  std::vector<Nanos> latencies = {};
  Nanos most_lag = {};
};

// A thread-safe queue of replies. Callbacks share it, and may outlive a client.
template <typename Reply>
class ReplyQueue {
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

// Replays one client's share of the requests, on the calling thread.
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

  // Handles any replies, or else the next allocation or free if it is due.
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
    // Wait for downloads first. A download that still held a freed buffer would
    // change this allocation's address, and runs would not be repeatable.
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

  // Blocks for the reply, to allocate in trace order. A request that may wait
  // for memory gets a callback instead: this thread must go on freeing buffers.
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

  // Verifies and frees the buffers whose lifetime ends next. The verifying
  // download keeps the memory alive, so an allocation may have to wait for it.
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
  // Whether any trace request's buffers have been freed since this client last
  // started an allocation.
  bool has_departed_ = false;
  const std::shared_ptr<ReplyQueue<Reply>> inbox_ =
      std::make_shared<ReplyQueue<Reply>>();
  size_t unanswered_ = 0;
  // The allocated buffers, keyed by when to free them and by request index.
  std::map<std::pair<Nanos, size_t>, Buffers> live_;
  Nanos most_lag_ = {};
};

template <typename Fleet>
absl::StatusOr<Verification> RunClient(const Fleet& fleet, ReplayRun& run,
                                       size_t client,
                                       Verifier<Fleet> verifier) {
  absl::StatusOr<Verification> result =
      ReplayClient<Fleet>(fleet, run, client, std::move(verifier)).Run();
  if (!result.ok()) run.stopped = true;
  return result;
}

template <typename Fleet>
absl::StatusOr<std::vector<uint64_t>> ReadCapacities(const Fleet& fleet) {
  BERTH_ASSIGN_OR_RETURN(const auto devices, ReadDevices(fleet));
  std::vector<uint64_t> capacities;
  capacities.reserve(devices.size());
  for (const DeviceReport& device : devices) {
    capacities.push_back(device.memory.capacity_bytes);
  }
  return capacities;
}

// Runs a client thread for each verifier, and sums their results.
template <typename Fleet>
absl::StatusOr<Verification> RunClients(
    const Fleet& fleet, ReplayRun& run,
    std::vector<Verifier<Fleet>> verifiers) {
  // A std::async future joins its thread when it is destroyed.
  std::vector<std::future<absl::StatusOr<Verification>>> clients;
  try {
    for (Verifier<Fleet>& verifier : verifiers) {
      clients.push_back(std::async(std::launch::async, RunClient<Fleet>,
                                   std::cref(fleet), std::ref(run),
                                   clients.size(), std::move(verifier)));
    }
  } catch (const std::system_error&) {
    run.stopped = true;
    return internal::NoThread("a client");
  }
  Verification all;
  for (auto& client : clients) {
    BERTH_ASSIGN_OR_RETURN(const Verification one, client.get());
    all.bytes += one.bytes;
    all.mismatches += one.mismatches;
    if (!all.first_mismatch) all.first_mismatch = one.first_mismatch;
  }
  return all;
}

}  // namespace

template <typename Fleet>
absl::StatusOr<ReplayReport> Replay(const Fleet& fleet, const Trace& trace,
                                    const ReplayOptions& options) {
  BERTH_CHECK(options.speed || options.wait <= absl::ZeroDuration());
  std::vector<Verifier<Fleet>> verifiers;
  while (verifiers.size() < options.clients) {
    BERTH_ASSIGN_OR_RETURN(
        auto verifier, Verifier<Fleet>::Create(fleet, options.payload_bytes));
    verifiers.push_back(std::move(verifier));
  }
  BERTH_ASSIGN_OR_RETURN(std::vector<uint64_t> capacities,
                         ReadCapacities(fleet));

  ReplayRun run{trace, options, capacities.size(),
                OutcomeCounter(trace, std::move(capacities))};
  BERTH_ASSIGN_OR_RETURN(const Verification verification,
                         RunClients(fleet, run, std::move(verifiers)));
  const absl::Duration elapsed = absl::FromChrono(Clock::now() - run.start);
  BERTH_ASSIGN_OR_RETURN(std::vector<DeviceReport> devices, ReadDevices(fleet));
  if (devices.size() != run.devices) return FleetChangedError();
  return ReplayReport{std::move(run.counter).Finish(),
                      verification,
                      PercentilesOf(std::move(run.latencies)),
                      run.most_lag,
                      elapsed,
                      std::move(devices)};
}

template absl::StatusOr<ReplayReport> Replay(const Service&, const Trace&,
                                             const ReplayOptions&);
template absl::StatusOr<ReplayReport> Replay(const Cluster&, const Trace&,
                                             const ReplayOptions&);

}  // namespace berth::workload
