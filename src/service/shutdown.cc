// Stops a service: refuses new requests, finishes the admitted ones, and then
// takes down the actors and their workers.

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "berth/service.h"
#include "core/thread.h"
#include "core/user_code.h"
#include "service/runtime.h"

namespace berth::internal {

std::vector<AdmissionLimiter*> Runtime::Limiters() const {
  std::vector<AdmissionLimiter*> limiters = {&checkpoint_requests_,
                                             &spill_.handle->immediate,
                                             &spill_.handle->waiting};
  for (PlacementHandle* placement :
       {devices_.front()->placement.get(), host_->placement.get()}) {
    limiters.push_back(&placement->immediate);
    limiters.push_back(&placement->waiting);
  }
  limiters.push_back(&host_->inbox.queries);
  for (const std::shared_ptr<DeviceHandle>& device : devices_) {
    limiters.push_back(&device->inbox.copies);
    limiters.push_back(&device->inbox.queries);
    limiters.push_back(&device->inbox.recorded_uses);
  }
  return limiters;
}

// Refuses all requests from now on, and ends the waits for memory.
void Runtime::CloseAdmission() {
  if (!admission_.Close()) return;
  for (AdmissionLimiter* limiter : Limiters()) limiter->Close();
  devices_.front()->placement->actor.Send(message::EndWaits{});
  host_->placement->actor.Send(message::EndWaits{});
  spill_.handle->actor.Send(message::EndWaits{});
  for (const auto& device : devices_) device->inbox.Send(message::EndWaits{});
}

bool Runtime::HasRequests() const {
  return std::ranges::any_of(Limiters(),
                             [](const AdmissionLimiter* limiter) {
                               return limiter->depth() != 0;
                             }) ||
         spill_.handle->moves.depth() != 0;
}

bool Runtime::OwnsThisThread() const {
  return in_stream_function || callbacks_.OwnsThisThread() ||
         pressure_.OwnsThisThread() ||
         std::ranges::any_of(workers_, std::mem_fn(&Workers::OwnsThisThread));
}

void Runtime::BeginShutdown(absl::Time deadline) {
  CloseAdmission();
  supervisor_handle_->actor.Send(
      message::StopBy{actor_runtime_->InstantOf(deadline)});
}

absl::Status Runtime::Shutdown(absl::Time deadline) {
  // Time for a healthy device to answer the requests cancelled at the deadline.
  constexpr absl::Duration kGrace = absl::Milliseconds(250);
  if (forked()) return ForkedError();
  BeginShutdown(deadline);
  const bool started =
      shutdown_thread_.Start([self = shared_from_this()] { self->Stop(); });
  // One of the service's own threads cannot wait for the service to stop.
  if (OwnsThisThread()) {
    // Keep the Runtime alive elsewhere, or ~Runtime could join this thread.
    if (!started)
      StopOnAnotherThread([self = shared_from_this()] { self->Stop(); });
    return absl::OkStatus();
  }
  if (!started) {
    Stop();
    return absl::OkStatus();
  }

  // With no deadline, wait until the supervisor or another Shutdown call
  // cancels the unfinished requests, and then for the grace period.
  Instant give_up =
      Later(Clock::now(),
            std::max(deadline - absl::Now(), absl::ZeroDuration()) + kGrace);
  while (!shutdown_thread_.WaitUntil(
      std::min(give_up, Clock::now() + Supervisor::kTick))) {
    if (Clock::now() >= give_up) {
      supervisor_handle_->abandoned = true;
      return absl::DeadlineExceededError(absl::StrCat(
          "the service is still stopping, because ",
          !HasRequests() ? "a callback or a driver call has not returned"
                         : "work on a device, or on a stream that it follows, "
                           "has not ended"));
    }
    if (give_up == kNever && supervisor_handle_->abandoned)
      give_up = Later(Clock::now(), kGrace);
  }
  return absl::OkStatus();
}

// False in a callback that calls exit(), since later callbacks can never run.
bool Runtime::HasCallbacksToRun() const {
  return !callbacks_.OwnsThisThread() && callbacks_.backlog() != 0;
}

bool Runtime::IsWaitingForDisk() const {
  return files_.backlog() != 0 || syncing_saves_.depth() != 0;
}

Runtime::Progress Runtime::ReadProgress() const {
  Progress progress = {callbacks_.backlog(), host_->State().load.queue_depth};
  for (const std::shared_ptr<DeviceHandle>& device : devices_) {
    const Instant batch_began = device->telemetry.heartbeat.waiting_since;
    progress.push_back(batch_began.time_since_epoch().count());
    progress.push_back(device->State().load.queue_depth);
  }
  return progress;
}

// The order matters: each component uses components that are stopped later.
void Runtime::Stop() {
  std::call_once(stopped_, [this] {
    // If Start failed before it made the pinned pool, no request was admitted.
    if (host_ != nullptr) {
      CloseAdmission();
      for (AdmissionLimiter* limiter : Limiters()) {
        // A concurrent CloseAdmission may not have closed this limiter yet.
        limiter->Close();
        limiter->Drain();
      }
      // Admitted requests can start moves, so these are never refused.
      spill_.handle->moves.Drain();
    }
    actor_runtime_->Close();
    pressure_.Stop();
    for (const std::unique_ptr<Workers>& workers : workers_) workers->Stop();
    callbacks_.Stop();
    supervisor_handle_->deadlines.Clear();
    for (Launcher& launcher : launchers_) launcher.stream.reset();
    for (const auto& actor : device_actors_) actor->Close();
    if (host_actor_ != nullptr) host_actor_->Close();
    device_actors_.clear();
  });
}

}  // namespace berth::internal

namespace berth {

Service& Service::operator=(Service&& other) noexcept {
  Service replaced(std::move(other));
  runtime_.swap(replaced.runtime_);
  return *this;
}

Service::~Service() { Shutdown(); }

absl::Status Service::Shutdown(absl::Time deadline) {
  return runtime_ ? runtime_->Shutdown(deadline) : absl::OkStatus();
}

void Service::Shutdown() { Shutdown(absl::InfiniteFuture()).IgnoreError(); }

}  // namespace berth
