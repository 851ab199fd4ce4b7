// Starts a service: checks its options, opens its devices, and builds the
// actors and their workers.

#include <atomic>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "actors/spill/spillable_copy.h"
#include "berth/service.h"
#include "core/descriptors.h"
#include "core/errors.h"
#include "core/fork.h"
#include "core/host_limits.h"
#include "core/log.h"
#include "core/status_macros.h"
#include "core/weak_list.h"
#include "host/pinned_pool.h"
#include "host/staging_buffers.h"
#include "service/process_exit.h"
#include "service/runtime.h"

namespace berth::internal {
namespace {

// A save holds one of these threads while it syncs its file, and a load while
// it calls on_progress. Neither holds one while it waits for copies or memory.
constexpr size_t kCheckpointThreads = 16;

absl::Status CheckLimit(absl::string_view name, size_t limit) {
  constexpr size_t kLargest = size_t{1} << 30;
  if (limit >= 1 && limit <= kLargest) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s is %d, and must be from 1 to %d", name, limit, kLargest));
}

template <typename T>
absl::StatusOr<T> WithContext(absl::string_view context,
                              absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return Annotate(result.status(), context);
}

uint64_t NextServiceNumber() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

absl::StatusOr<uint64_t> SpilledCap(uint64_t asked_bytes) {
  const MemoryLimit limit = ReadMemoryLimit();
  if (asked_bytes == 0) return limit.bytes / 2;
  BERTH_RETURN_IF_ERROR(limit.Check(asked_bytes));
  return asked_bytes;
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
  // With no free descriptors, cgroup limits and the driver would look absent.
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
      WithContext("max_pinned_bytes",
                  PinnedCap(options.max_pinned_bytes, ReadMemoryLimit())));
  BERTH_ASSIGN_OR_RETURN(
      OpenedDevices opened,
      WithContext("devices", CallBackend([&] {
                    return OpenDeviceList(options.devices,
                                          {.copy_kernel = options.copy_kernel});
                  })));

  if (!opened.fallback_reason.empty())
    Log(LogLevel::kInfo, "using the cpu back end: " + opened.fallback_reason);
  auto runtime = std::make_shared<Runtime>(
      std::move(opened), std::move(actor_runtime), staging_threads, options);
  BERTH_RETURN_IF_ERROR(CallBackend([&] {
    return runtime->OpenDevices(options, staging_threads, std::move(policy));
  }));
  BERTH_RETURN_IF_ERROR(Annotate(
      CallBackend([&] { return runtime->OpenHost(options, pinned_cap); }),
      "pinned memory"));
  if (!runtime->callbacks_.Prepare() || !runtime->pressure_.Prepare())
    return NoThread("callbacks");
  BERTH_RETURN_IF_ERROR(runtime->SpawnActors(options));
  ShutDownAtExit(runtime);
  // AwaitRequestsOn finds the services in this list.
  WeakList<Runtime>::Get().Add(runtime);
  return LeakInChild(std::move(runtime));
}

Runtime::Runtime(OpenedDevices opened,
                 std::unique_ptr<ActorRuntime> actor_runtime,
                 size_t staging_threads, const Options& options)
    : number_(NextServiceNumber()),
      opened_(std::move(opened)),
      stall_timeout_(options.stall_timeout),
      actor_runtime_(std::move(actor_runtime)),
      callbacks_(*actor_runtime_),
      pressure_(options.on_pressure, *actor_runtime_),
      admission_(*actor_runtime_, callbacks_, supervisor_handle_->deadlines,
                 options.max_queued_requests),
      link_self_tests_(AddWorkers("berth-link")),
      staging_(AddWorkers("berth-staging", staging_threads)),
      files_(AddWorkers("berth-file", staging_threads)),
      pinning_(AddWorkers("berth-register")),
      checkpoint_workers_(AddWorkers("berth-load-save", kCheckpointThreads)),
      checkpoint_requests_(options.max_queued_requests) {
  for (const auto& [name, quota] : options.tenant_quotas)
    tenants_.emplace(name, std::make_shared<Tenant>(name, quota));
}

Workers& Runtime::AddWorkers(const char* name, size_t threads) {
  return *workers_.emplace_back(actor_runtime_->MakeWorkers(name, threads));
}

absl::Status Runtime::OpenDevices(const Options& options,
                                  size_t staging_threads,
                                  std::shared_ptr<Policy> policy) {
  const std::shared_ptr<PlacementHandle> placement =
      MakePlacementHandle(options);
  placement->tenants.List("");
  for (const auto& [name, quota] : options.tenant_quotas)
    placement->tenants.List(name);
  BERTH_ASSIGN_OR_RETURN(
      const uint64_t spilled_cap,
      WithContext("max_spilled_bytes", SpilledCap(options.max_spilled_bytes)));
  spill_.handle = LeakInChild(
      std::make_shared<SpillHandle>(static_cast<int>(opened_.processors.size()),
                                    options, spilled_cap, placement));
  for (size_t i = 0; i < opened_.processors.size(); ++i) {
    const auto device = static_cast<int>(i);
    const std::string name = absl::StrCat("device ", device);
    const std::shared_ptr<Processor>& processor = opened_.processors[i];
    BERTH_ASSIGN_OR_RETURN(
        Pool pool, WithContext(name, Pool::Create({processor->device_memory()},
                                                  opened_.capacities[i],
                                                  options.headroom_bytes)));
    Capabilities& capabilities =
        properties_.emplace_back(processor->properties()).capabilities;
    if (const absl::Status& reserved = pool.reservation_status(0);
        !reserved.ok()) {
      DisableVirtualMemory(i, "virtual_memory", &Capabilities::virtual_memory,
                           reserved);
      capabilities.registrable_pooled = capabilities.registrable_dedicated;
    }
    BERTH_RETURN_IF_ERROR(
        Annotate(pool.Prefill(options.prefill_device_bytes), name));
    devices_.push_back(LeakInChild(std::make_shared<DeviceHandle>(
        DeviceInfo{number_, name, device, processor, opened_.backends[i]},
        std::move(pool), options, placement, supervisor_handle_, spill_.handle,
        actor_runtime_->Now())));
    // Each device has its own workers, so that a slow driver call, launch or
    // buffer owner's destructor delays no other device.
    Workers& releaser = AddWorkers("berth-release");
    if (!releaser.Prepare()) return NoThread(name);
    BERTH_ASSIGN_OR_RETURN(
        std::unique_ptr<CopyEngine> engine,
        WithContext(name, OpenEngine(device, staging_threads, releaser)));
    device_actors_.push_back(std::make_unique<DeviceActor>(
        devices_.back(), std::move(engine), AddWorkers("berth-map"), releaser));
    launchers_.push_back({AddWorkers("berth-launch")});
    spill_.workers.push_back(&AddWorkers("berth-host-copy"));
  }
  spill_.devices = devices_;
  spill_actor_ = std::make_unique<SpillActor>(spill_, pressure_);

  placement_ = std::make_unique<PlacementActor>(placement, devices_,
                                                std::move(policy), pressure_);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<CopyEngine>> Runtime::OpenEngine(
    int index, size_t staging_threads, Workers& releaser) {
  DeviceHandle* const device = devices_[index].get();
  return CopyEngine::Create({
      .device = index,
      .processors = opened_.processors,
      .staging_threads = staging_threads,
      .counters = &device->telemetry.traffic,
      .staging = &staging_,
      .files = &files_,
      .releaser = &releaser,
      .wake = [device] { device->inbox.Send(message::Wake{}); },
      .signal =
          [this](RefPtr<Transfer> transfer, uint32_t op, OpState state) {
            DeviceHandle& successor = *devices_[transfer->ops[op].device];
            successor.inbox.Send(message::OpSignal{
                std::move(transfer), op, state,
                state == OpState::kUnblocked ? blocked_copies_->TrackSignal()
                                             : nullptr});
          },
      .failed =
          [this, index](const absl::Status& cause) {
            OnDeviceFailed(index, cause);
          },
      .peer_failed =
          [this](const Processor& processor, const absl::Status& cause) {
            for (const std::shared_ptr<DeviceHandle>& other : devices_) {
              if (other->info.processor.get() == &processor)
                other->inbox.Send(message::Failed{other->info.index, cause});
            }
          },
      .request_probe = [device] { device->supervisor->RequestProbe(); },
      .keep_buffers =
          [device](Transfer& transfer) { device->KeepUntilAfter(transfer); },
      .copy_spillable =
          [this](RefPtr<Transfer> transfer, uint32_t op) {
            SpillableCopy::Start(spill_, std::move(transfer), op);
          },
  });
}

// Marks all devices on the GPU as failed directly, not by message, so that
// placement avoids them before any caller sees the error.
void Runtime::OnDeviceFailed(int device, const absl::Status& cause) const {
  const bool is_first = !devices_[device]->health.failed();
  for (const std::shared_ptr<DeviceHandle>& other : devices_) {
    if (other->info.processor == devices_[device]->info.processor)
      other->health.Fail(DeviceFailed(other->info.index, cause));
  }
  devices_[device]->placement->NoteRoom();
  if (is_first) supervisor_handle_->actor.Send(message::Failed{device, cause});
}

absl::Status Runtime::OpenHost(const Options& options, uint64_t cap_bytes) {
  BERTH_ASSIGN_OR_RETURN(
      PinnedPool pinned,
      MakePinnedPool(opened_.processors, opened_.backends, cap_bytes));
  for (size_t i = 0; i < properties_.size(); ++i) {
    const absl::Status& reserved =
        pinned.pool.reservation_status(pinned.source_near[i]);
    if (reserved.ok()) continue;
    DisableVirtualMemory(i, "pinned_virtual_memory",
                         &Capabilities::pinned_virtual_memory, reserved);
  }
  BERTH_RETURN_IF_ERROR(pinned.pool.Prefill(options.prefill_pinned_bytes));
  const std::shared_ptr<PlacementHandle> placement =
      MakePlacementHandle(options);
  host_ = LeakInChild(std::make_shared<DeviceHandle>(
      DeviceInfo{number_, "pinned memory"}, std::move(pinned.pool), options,
      placement, supervisor_handle_, nullptr, actor_runtime_->Now()));
  host_actor_ = std::make_unique<HostActor>(host_, AddWorkers("berth-pin"));
  // There is only one pinned pool, so its placement actor just queues waiters.
  BERTH_ASSIGN_OR_RETURN(std::unique_ptr<Policy> policy,
                         MakePolicy(Options().policy));
  host_placement_ = std::make_unique<PlacementActor>(
      placement, std::vector{host_}, std::move(policy), pressure_);
  pinned_source_near_ = std::move(pinned.source_near);
  if (devices_.size() == 1) return absl::OkStatus();

  std::vector<const AdmissionLimiter*> queues;
  queues.reserve(devices_.size());
  for (const std::shared_ptr<DeviceHandle>& device : devices_)
    queues.push_back(&device->inbox.copies);
  host_accesses_ = std::make_shared<HostAccessIndex>(
      number_, queues,
      [this](const void* pointer) { return host_->pool.Contains(pointer); });
  return absl::OkStatus();
}

void Runtime::DisableVirtualMemory(size_t device, const char* feature,
                                   bool Capabilities::*flag,
                                   const absl::Status& reservation) {
  Capabilities& capabilities = properties_[device].capabilities;
  capabilities.*flag = false;
  std::string& reason = capabilities.off_reasons[feature];
  reason = absl::StrCat("cannot reserve addresses for the whole pool: ",
                        reservation.message());
  Log(LogLevel::kWarning,
      absl::StrFormat("device %d: %s is off: %s", device, feature, reason));
}

absl::Status Runtime::SpawnActors(const Options& options) {
  Workers& logger = AddWorkers("berth-log");
  if (!logger.Prepare()) return NoThread("the log");
  supervisor_ = std::make_unique<Supervisor>(
      supervisor_handle_, devices_, host_, options.stall_timeout, logger,
      [this] { return IsWaitingForDisk(); });
  blocked_copies_ =
      std::make_shared<BlockedCopyReclaimer>(devices_, *actor_runtime_);
  host_->reclaimables.Add(blocked_copies_);
  for (const auto& device : devices_) device->reclaimables.Add(blocked_copies_);
  try {
    actor_runtime_->Spawn(*supervisor_, *supervisor_handle_);
    for (size_t i = 0; i < devices_.size(); ++i) {
      actor_runtime_->Spawn(*device_actors_[i], devices_[i]->inbox);
    }
    actor_runtime_->Spawn(*spill_actor_, *spill_.handle);
    actor_runtime_->Spawn(*host_actor_, host_->inbox);
    actor_runtime_->Spawn(*placement_, *devices_.front()->placement);
    actor_runtime_->Spawn(*host_placement_, *host_->placement);
  } catch (const std::system_error&) {
    return NoThread("an actor");
  }
  return absl::OkStatus();
}

}  // namespace berth::internal

namespace berth {

absl::StatusOr<Service> Service::Start(const Options& options) {
  BERTH_ASSIGN_OR_RETURN(
      auto runtime,
      internal::Runtime::Start(options, internal::MakeCafRuntime()));
  return Service(std::move(runtime));
}

}  // namespace berth
