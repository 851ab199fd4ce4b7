#ifndef BERTH_SERVICE_RUNTIME_H_
#define BERTH_SERVICE_RUNTIME_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "actors/blocked_copy_reclaimer.h"
#include "actors/device_actor.h"
#include "actors/placement_actor.h"
#include "actors/runtime/actor_runtime.h"
#include "actors/spill/spill_actor.h"
#include "berth/options.h"
#include "berth/stream.h"
#include "core/callback_runner.h"
#include "core/worker_pool.h"
#include "host/host_registry.h"
#include "service/admission.h"
#include "service/opened_devices.h"
#include "service/shutdown_thread.h"
#include "transfer/host_access_index.h"
#include "transfer/peer_links.h"
#include "transfer/planner.h"

namespace berth::internal {

// The state of a running service: its devices, actors and workers. Service and
// Device handles share it. start.cc builds it, shutdown.cc takes it down, and
// each other file of this folder sends one kind of request. Thread-safe.
class Runtime : public std::enable_shared_from_this<Runtime> {
 public:
  // Where one device's Submit functions run.
  struct Launcher {
    TaskRunner& worker;
    // Created by `worker` for the first launch.
    std::optional<Stream> stream = std::nullopt;
  };

  static absl::StatusOr<std::shared_ptr<Runtime>> Start(
      const Options& options, std::unique_ptr<ActorRuntime> actor_runtime);

  Runtime(OpenedDevices opened, std::unique_ptr<ActorRuntime> actor_runtime,
          size_t staging_threads, const Options& options);
  ~Runtime() { Stop(); }

  // Identifies the service within the process.
  uint64_t number() const { return number_; }
  const Admission& admission() const { return admission_; }
  const Planner& planner() const { return planner_; }
  // Null if there is one device.
  HostAccessIndex* host_accesses() const { return host_accesses_.get(); }
  HostRegistry& host_registry() const { return *host_registry_; }
  // The one thread that registers the application's memory with the driver.
  TaskRunner& pinning_worker() const { return pinning_; }
  // Limits the unfinished loads and saves, whose steps run on these workers.
  AdmissionLimiter& checkpoint_requests() const { return checkpoint_requests_; }
  TaskRunner& checkpoint_workers() const { return checkpoint_workers_; }
  // Counts the saves that are syncing and renaming their files. Has no limit.
  AdmissionLimiter& syncing_saves() const { return syncing_saves_; }
  const PressureNotifier& pressure() const { return pressure_; }
  const SpillContext& spill() const { return spill_; }
  Launcher& launcher(int device) { return launchers_[device]; }
  // Null if no quota is set for that name.
  std::shared_ptr<Tenant> TenantWithQuota(std::string_view name) const {
    const auto found = tenants_.find(name);
    return found == tenants_.end() ? nullptr : found->second;
  }

  // The pinned pool, and the index of its memory source nearest to `device`.
  const std::shared_ptr<DeviceHandle>& host() const { return host_; }
  size_t PinnedSourceNear(int device) const {
    return pinned_source_near_[device];
  }

  DeviceHandles devices() const { return devices_; }
  DeviceHandle& device(int index) const { return *devices_[index]; }
  // The first device with that back end and, if set, that ordinal; or null.
  DeviceHandle* FindDevice(absl::string_view backend,
                           std::optional<int> ordinal) const;
  int device_count() const { return static_cast<int>(devices_.size()); }
  const DeviceProperties& properties(int device) const {
    return properties_[device];
  }
  const std::string& fallback_reason() const { return opened_.fallback_reason; }

  bool forked() const { return fork_.forked(); }

  // The part of Shutdown that does not wait.
  void BeginShutdown(absl::Time deadline);
  absl::Status Shutdown(absl::Time deadline);

  // The remaining methods are for the exit handler, in process_exit.cc.
  absl::Duration stall_timeout() const { return stall_timeout_; }
  bool HasRequests() const;
  bool HasCallbacksToRun() const;
  // Whether a worker is reading, writing or syncing a file.
  bool IsWaitingForDisk() const;
  // Whether a shutdown has timed out and cancelled the unfinished requests.
  bool has_given_up() const { return supervisor_handle_->abandoned; }
  // Whether the calling thread is one on which the service runs user code.
  bool OwnsThisThread() const;
  // A non-empty value that changes when a request, a batch or a callback ends.
  using Progress = std::vector<uint64_t>;
  Progress ReadProgress() const;

 private:
  absl::Status OpenDevices(const Options& options, size_t staging_threads,
                           std::shared_ptr<Policy> policy);
  absl::StatusOr<std::unique_ptr<CopyEngine>> OpenEngine(int index,
                                                         size_t staging_threads,
                                                         Workers& releaser);
  void OnDeviceFailed(int device, const absl::Status& cause) const;
  absl::Status OpenHost(const Options& options, uint64_t cap_bytes);
  // Clears a capability, and logs why, when a pool cannot reserve addresses.
  void DisableVirtualMemory(size_t device, const char* feature,
                            bool Capabilities::*flag,
                            const absl::Status& reservation);
  absl::Status SpawnActors(const Options& options);
  Workers& AddWorkers(const char* name, size_t threads = 1);
  std::vector<AdmissionLimiter*> Limiters() const;
  void CloseAdmission();
  void Stop();

  const ForkDetector fork_;
  const uint64_t number_;
  const OpenedDevices opened_;
  // Each device's hardware properties, without the disabled capabilities.
  std::vector<DeviceProperties> properties_;
  const absl::Duration stall_timeout_;
  const std::unique_ptr<ActorRuntime> actor_runtime_;
  const std::shared_ptr<SupervisorHandle> supervisor_handle_ =
      std::make_shared<SupervisorHandle>();
  std::vector<std::shared_ptr<DeviceHandle>> devices_;
  std::shared_ptr<DeviceHandle> host_;
  std::shared_ptr<BlockedCopyReclaimer> blocked_copies_;

  CallbackRunner callbacks_;
  PressureNotifier pressure_;
  Admission admission_;
  // Owns the worker pools below, and each device's own workers.
  std::vector<std::unique_ptr<Workers>> workers_;
  Workers& link_self_tests_;
  Workers& staging_;
  Workers& files_;
  Workers& pinning_;
  Workers& checkpoint_workers_;
  mutable AdmissionLimiter checkpoint_requests_;
  mutable AdmissionLimiter syncing_saves_;

  PeerLinks links_{link_self_tests_};
  const Planner planner_{number_, opened_.processors, links_};
  SpillContext spill_{planner_};
  std::shared_ptr<HostAccessIndex> host_accesses_;
  const std::shared_ptr<HostRegistry> host_registry_ =
      std::make_shared<HostRegistry>(opened_.processors);
  std::vector<size_t> pinned_source_near_;
  std::map<std::string, std::shared_ptr<Tenant>, std::less<>> tenants_;
  std::vector<Launcher> launchers_;
  std::vector<std::unique_ptr<DeviceActor>> device_actors_;
  std::unique_ptr<HostActor> host_actor_;
  std::unique_ptr<PlacementActor> placement_;
  std::unique_ptr<PlacementActor> host_placement_;
  std::unique_ptr<SpillActor> spill_actor_;
  std::unique_ptr<Supervisor> supervisor_;
  std::once_flag stopped_;
  ShutdownThread shutdown_thread_;
};

inline absl::Status MovedFromError() {
  return absl::FailedPreconditionError("this Service was moved from");
}

// Returns the future state that `send(*runtime)` produces. If `send` returns an
// error, or `runtime` is null, returns an already failed future instead.
template <typename T, typename Send>
StatePtr<T> SendOrRefuse(const std::shared_ptr<Runtime>& runtime, Send send) {
  if (runtime == nullptr) return Ready<T>(MovedFromError());
  return runtime->admission().FutureOrError<T>(send(*runtime));
}

}  // namespace berth::internal

#endif  // BERTH_SERVICE_RUNTIME_H_
