#include "service/runtime.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "actors/keep_until_after.h"
#include "core/descriptors.h"
#include "core/errors.h"
#include "core/fork.h"
#include "core/host_limits.h"
#include "core/log.h"
#include "core/status_macros.h"
#include "core/thread.h"
#include "host/pinned_pool.h"
#include "host/staging_buffers.h"
#include "service/pending_requests.h"
#include "service/process_exit.h"
#include "service/stream_function.h"

namespace berth::internal {
namespace {

absl::Status CheckLimit(absl::string_view name, size_t limit) {
  constexpr size_t kLargest = size_t{1} << 30;
  if (limit >= 1 && limit <= kLargest) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s is %d, and must be from 1 to %d", name, limit, kLargest));
}

template <typename T>
absl::StatusOr<T> In(absl::string_view context, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return Annotate(result.status(), context);
}

std::shared_ptr<PlacementHandle> MakePlacementHandle(const Options& options) {
  return std::make_shared<PlacementHandle>(options.max_queued_requests,
                                           options.max_waiting_requests);
}

}  // namespace

absl::StatusOr<std::shared_ptr<Runtime>> Runtime::Start(
    const Options& options, std::unique_ptr<ActorRuntime> actor_runtime) {
  WatchForks();
  if (options.max_queued_bytes == 0)
    return absl::InvalidArgumentError(
        "max_queued_bytes is 0, and must be at least 1");
  if (options.stall_timeout <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "stall_timeout is ", absl::FormatDuration(options.stall_timeout),
        ", and must be positive"));
  }
  BERTH_RETURN_IF_ERROR(
      CheckLimit("max_queued_requests", options.max_queued_requests));
  BERTH_RETURN_IF_ERROR(
      CheckLimit("max_waiting_requests", options.max_waiting_requests));
  // Or the cgroup's limits and the driver's library would seem to be absent.
  BERTH_RETURN_IF_ERROR(CheckDescriptorsLeft(2));
  std::shared_ptr<Policy> policy = options.custom_policy;
  if (policy == nullptr) {
    BERTH_ASSIGN_OR_RETURN(policy,
                           MakePolicy(options.policy, options.policy_seed));
  }
  BERTH_ASSIGN_OR_RETURN(
      const size_t staging_threads,
      StagingThreads(options.staging_threads, UsableCores()));
  BERTH_ASSIGN_OR_RETURN(
      const uint64_t pinned_cap,
      In("max_pinned_bytes",
         PinnedCap(options.max_pinned_bytes, ReadMemoryLimit())));
  BERTH_ASSIGN_OR_RETURN(OpenedDevices opened,
                         In("devices", CallBackend([&] {
                              return OpenDeviceList(
                                  options.devices,
                                  {.copy_kernel = options.copy_kernel});
                            })));

  if (!opened.fallback_reason.empty())
    Log(LogLevel::kInfo, "using the cpu back end: " + opened.fallback_reason);
  static std::atomic<uint64_t> last_service = 0;
  const uint64_t service = ++last_service;
  auto runtime = std::make_shared<Runtime>(
      std::move(opened), std::move(actor_runtime), staging_threads, options);
  BERTH_RETURN_IF_ERROR(CallBackend([&] {
    return runtime->OpenDevices(options, service, staging_threads,
                                std::move(policy));
  }));
  BERTH_ASSIGN_OR_RETURN(std::vector<size_t> pinned_source_near,
                         In("pinned memory", CallBackend([&] {
                              return runtime->OpenHost(options, service,
                                                       pinned_cap);
                            })));
  if (!runtime->callbacks_.Prepare() || !runtime->pressure_.Prepare())
    return NoThread("callbacks");
  BERTH_RETURN_IF_ERROR(runtime->SpawnActors(options));
  runtime->door_.emplace(
      Door::Setup{runtime->devices_, runtime->host_,
                  std::move(pinned_source_near), runtime->actor_runtime_.get(),
                  &runtime->callbacks_, &runtime->pressure_},
      Planner(service, runtime->opened_.processors, runtime->links_), options);
  runtime->pointers_.emplace(*runtime->door_, runtime->pinning_);
  for (size_t i = 0; i < runtime->properties_.size(); ++i) {
    // Host memory has no driver that could go first.
    if (!runtime->properties_[i].capabilities.host_addressable)
      ShutDownAtExit(runtime, *runtime->opened_.backends[i]);
  }
  TrackRequestsOf(runtime);
  return LeakInChild(std::move(runtime));
}

Runtime::Runtime(OpenedDevices opened,
                 std::unique_ptr<ActorRuntime> actor_runtime,
                 size_t staging_threads, const Options& options)
    : opened_(std::move(opened)),
      stall_timeout_(options.stall_timeout),
      actor_runtime_(std::move(actor_runtime)),
      callbacks_(*actor_runtime_),
      pressure_(options.on_pressure, *actor_runtime_),
      link_self_tests_(AddWorkers("berth-link")),
      staging_(AddWorkers("berth-staging", staging_threads)),
      pinning_(AddWorkers("berth-register")) {}

Workers& Runtime::AddWorkers(const char* name, size_t threads) {
  return *workers_.emplace_back(actor_runtime_->MakeWorkers(name, threads));
}

absl::Status Runtime::OpenDevices(const Options& options, uint64_t service,
                                  size_t staging_threads,
                                  std::shared_ptr<Policy> policy) {
  const std::shared_ptr<PlacementHandle> actor_handle =
      MakePlacementHandle(options);
  for (size_t i = 0; i < opened_.processors.size(); ++i) {
    const auto device = static_cast<int>(i);
    const std::string name = absl::StrCat("device ", device);
    const std::shared_ptr<Processor>& processor = opened_.processors[i];
    BERTH_ASSIGN_OR_RETURN(
        Pool pool,
        In(name, Pool::Create({processor->device_memory()},
                              opened_.capacities[i], options.headroom_bytes)));
    Capabilities& can =
        properties_.emplace_back(processor->properties()).capabilities;
    if (const absl::Status& reserved = pool.reservation_status(0);
        !reserved.ok()) {
      TurnOffPages(i, "virtual_memory", &Capabilities::virtual_memory,
                   reserved);
      can.registrable_pooled = can.registrable_dedicated;
    }
    BERTH_RETURN_IF_ERROR(
        Annotate(pool.Prefill(options.prefill_device_bytes), name));
    devices_.push_back(LeakInChild(std::make_shared<DeviceHandle>(
        DeviceHandle::Setup{
            service, device, processor, opened_.backends[i], actor_handle,
            supervisor_handle_, options.max_queued_requests,
            std::min(options.max_queued_bytes, AdmissionLimiter::kNoLimit),
            actor_runtime_->Now()},
        std::move(pool))));
    // Each device has workers of its own, so that a slow driver call, launch or
    // owner's destructor holds up no other.
    Workers& releaser = AddWorkers("berth-release");
    if (!releaser.Prepare()) return NoThread(name);
    BERTH_ASSIGN_OR_RETURN(
        std::unique_ptr<CopyEngine> engine,
        In(name, OpenEngine(device, staging_threads, releaser)));
    device_actors_.push_back(std::make_unique<DeviceActor>(
        devices_.back(), std::move(engine), AddWorkers("berth-map"), releaser));
    launchers_.emplace_back(devices_.back(), AddWorkers("berth-launch"));
  }

  placement_ = std::make_unique<PlacementActor>(actor_handle, devices_,
                                                std::move(policy), pressure_);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<CopyEngine>> Runtime::OpenEngine(
    int device, size_t staging_threads, Workers& releaser) {
  DeviceHandle* const handle = devices_[device].get();
  return CopyEngine::Create({
      .device = device,
      .processors = opened_.processors,
      .staging_threads = staging_threads,
      .counters = &handle->traffic,
      .staging = &staging_,
      .releaser = &releaser,
      .wake = [handle] { handle->pool_address.Send(message::Wake{}); },
      .signal =
          [this](RefPtr<Transfer> transfer, uint32_t op, OpState state) {
            DeviceHandle& follower = *devices_[transfer->ops[op].device];
            follower.copy_address.Send(message::OpSignal{
                std::move(transfer), op, state,
                state == OpState::kUnblocked ? blocked_copies_->TrackSignal()
                                             : nullptr});
          },
      .failed =
          [this, device](const absl::Status& cause) {
            OnDeviceFailed(device, cause);
          },
      .peer_failed =
          [this](const Processor& processor, const absl::Status& cause) {
            for (const std::shared_ptr<DeviceHandle>& other : devices_) {
              if (&other->processor() == &processor)
                other->copy_address.Send(
                    message::Failed{other->device(), cause});
            }
          },
      .request_probe = [handle] { handle->supervisor().RequestProbe(); },
      .keep_buffers =
          [handle](Transfer& transfer) { KeepUntilAfter(*handle, transfer); },
  });
}

// Here and not by message, so that whoever hears of the failure finds every
// device on that hardware out of placement already.
void Runtime::OnDeviceFailed(int device, const absl::Status& cause) const {
  const bool is_first = !devices_[device]->pool.failed();
  for (const std::shared_ptr<DeviceHandle>& other : devices_) {
    if (&other->processor() == &devices_[device]->processor())
      other->pool.Fail(DeviceFailed(other->device(), cause));
  }
  devices_[device]->placement().NoteRoom();
  if (is_first)
    supervisor_handle_->address.Send(message::Failed{device, cause});
}

absl::StatusOr<std::vector<size_t>> Runtime::OpenHost(const Options& options,
                                                      uint64_t service,
                                                      uint64_t cap_bytes) {
  BERTH_ASSIGN_OR_RETURN(PinnedPool pinned,
                         MakePinnedPool(opened_.processors, cap_bytes));
  for (size_t i = 0; i < properties_.size(); ++i) {
    const absl::Status& reserved =
        pinned.pool.reservation_status(pinned.source_near[i]);
    if (reserved.ok()) continue;
    TurnOffPages(i, "pinned_virtual_memory",
                 &Capabilities::pinned_virtual_memory, reserved);
  }
  BERTH_RETURN_IF_ERROR(pinned.pool.Prefill(options.prefill_pinned_bytes));
  const std::shared_ptr<PlacementHandle> actor_handle =
      MakePlacementHandle(options);
  host_ = LeakInChild(std::make_shared<DeviceHandle>(
      DeviceHandle::Setup{.service = service,
                          .placement = actor_handle,
                          .supervisor = supervisor_handle_,
                          .max_queued = options.max_queued_requests},
      std::move(pinned.pool)));
  host_actor_ = std::make_unique<PoolActor>(host_, AddWorkers("berth-pin"));
  // There is one pool to choose from, so this one only keeps the wait queue.
  BERTH_ASSIGN_OR_RETURN(std::unique_ptr<Policy> policy,
                         MakePolicy(Options().policy));
  host_placement_ = std::make_unique<PlacementActor>(
      actor_handle, std::vector{host_}, std::move(policy), pressure_);
  return std::move(pinned.source_near);
}

void Runtime::TurnOffPages(size_t device, const char* feature,
                           bool Capabilities::*flag,
                           const absl::Status& reservation) {
  Capabilities& can = properties_[device].capabilities;
  can.*flag = false;
  std::string& reason = can.off_reasons[feature];
  reason = absl::StrCat("cannot reserve addresses for the whole pool: ",
                        reservation.message());
  Log(LogLevel::kWarning,
      absl::StrFormat("device %d: %s is off: %s", device, feature, reason));
}

absl::Status Runtime::SpawnActors(const Options& options) {
  Workers& logger = AddWorkers("berth-log");
  if (!logger.Prepare()) return NoThread("the log");
  supervisor_ = std::make_unique<Supervisor>(
      supervisor_handle_, devices_, host_, options.stall_timeout, logger);
  blocked_copies_ =
      std::make_shared<BlockedCopyReclaimer>(devices_, *actor_runtime_);
  host_->AddReclaimable(blocked_copies_);
  for (const auto& device : devices_) device->AddReclaimable(blocked_copies_);
  try {
    actor_runtime_->Spawn(*supervisor_, *supervisor_handle_);
    for (size_t i = 0; i < devices_.size(); ++i) {
      actor_runtime_->Spawn(*device_actors_[i], *devices_[i]);
    }
    actor_runtime_->Spawn(*host_actor_, *host_);
    actor_runtime_->Spawn(*placement_, devices_.front()->placement());
    actor_runtime_->Spawn(*host_placement_, host_->placement());
  } catch (const std::system_error&) {
    return NoThread("an actor");
  }
  return absl::OkStatus();
}

bool Runtime::OwnsThisThread() const {
  return IsInStreamFunction() || callbacks_.OwnsThisThread() ||
         pressure_.OwnsThisThread() ||
         std::any_of(workers_.begin(), workers_.end(),
                     std::mem_fn(&Workers::OwnsThisThread));
}

void Runtime::BeginShutdown(absl::Time deadline) {
  door_->Close();
  supervisor_handle_->address.Send(
      message::StopBy{actor_runtime_->InstantOf(deadline)});
}

absl::Status Runtime::Shutdown(absl::Time deadline) {
  // Enough for what has been cancelled to come back from a healthy device.
  constexpr absl::Duration kGrace = absl::Milliseconds(250);
  if (forked()) return ForkedError();
  BeginShutdown(deadline);
  const bool started =
      shutdown_thread_.Start([self = shared_from_this()] { self->Stop(); });
  // A thread cannot wait for its own end.
  if (OwnsThisThread()) {
    // Or the caller, as the last owner, would run the stop in the destructor.
    if (!started)
      StopOnAnotherThread([self = shared_from_this()] { self->Stop(); });
    return absl::OkStatus();
  }
  if (!started) {
    Stop();
    return absl::OkStatus();
  }

  // With no deadline it waits for as long as the supervisor does, unless an
  // earlier call has given up.
  Instant give_up =
      Later(Clock::now(),
            std::max(deadline - absl::Now(), absl::ZeroDuration()) + kGrace);
  while (!shutdown_thread_.WaitUntil(
      std::min(give_up, Clock::now() + Supervisor::kTick))) {
    if (Clock::now() >= give_up) {
      supervisor_handle_->abandoned = true;
      return absl::DeadlineExceededError(absl::StrCat(
          "the service is still stopping, because ",
          door_->idle() ? "a callback or a driver call has not returned"
                        : "work on a device, or on a stream that it follows, "
                          "has not ended"));
    }
    if (give_up == kNever && supervisor_handle_->abandoned)
      give_up = Later(Clock::now(), kGrace);
  }
  return absl::OkStatus();
}

// A callback that calls exit() never returns, and holds up those behind it.
bool Runtime::HasCallbacksToRun() const {
  return !callbacks_.OwnsThisThread() && callbacks_.backlog() != 0;
}

Runtime::Progress Runtime::ReadProgress() const {
  Progress progress = {callbacks_.backlog(), host_->State().load.queue_depth};
  for (const std::shared_ptr<DeviceHandle>& device : devices_) {
    const Instant batch_began = device->heartbeat.waiting_since;
    progress.push_back(batch_began.time_since_epoch().count());
    progress.push_back(device->State().load.queue_depth);
  }
  return progress;
}

// Each step needs the ones after it to be still running.
void Runtime::Stop() {
  std::call_once(stopped_, [this] {
    if (door_) {
      door_->Close();
      door_->Drain();
    }
    actor_runtime_->Close();
    pressure_.Stop();
    for (const std::unique_ptr<Workers>& workers : workers_) workers->Stop();
    callbacks_.Stop();
    supervisor_handle_->deadlines.Clear();
    for (Launcher& launcher : launchers_) launcher.Close();
    for (const auto& actor : device_actors_) actor->Close();
    if (host_actor_ != nullptr) host_actor_->Close();
    device_actors_.clear();
  });
}

}  // namespace berth::internal
