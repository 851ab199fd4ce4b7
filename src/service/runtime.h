#ifndef BERTH_SERVICE_RUNTIME_H_
#define BERTH_SERVICE_RUNTIME_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "actors/blocked_copy_reclaimer.h"
#include "actors/device_actor.h"
#include "actors/placement_actor.h"
#include "actors/runtime/actor_runtime.h"
#include "berth/options.h"
#include "core/callback_runner.h"
#include "core/worker_pool.h"
#include "service/door.h"
#include "service/launcher.h"
#include "service/opened_devices.h"
#include "service/pointer_door.h"
#include "service/shutdown_thread.h"
#include "transfer/peer_links.h"

namespace berth::internal {

// A running service: it builds the actors and their workers, and takes them
// down in order. Service and Device handles share it. Thread-safe.
class Runtime : public std::enable_shared_from_this<Runtime> {
 public:
  static absl::StatusOr<std::shared_ptr<Runtime>> Start(
      const Options& options, std::unique_ptr<ActorRuntime> actor_runtime);

  Runtime(OpenedDevices opened, std::unique_ptr<ActorRuntime> actor_runtime,
          size_t staging_threads, const Options& options);
  ~Runtime() { Stop(); }

  // Requests go through this.
  Door& door() { return *door_; }
  PointerDoor& pointers() { return *pointers_; }
  Launcher& launcher(int device) { return launchers_[device]; }

  int device_count() const { return static_cast<int>(devices_.size()); }
  const DeviceProperties& properties(int device) const {
    return properties_[device];
  }
  const std::string& fallback_reason() const { return opened_.fallback_reason; }

  bool forked() const { return fork_.forked(); }

  // The part of Shutdown that does not wait.
  void BeginShutdown(absl::Time deadline);
  absl::Status Shutdown(absl::Time deadline);

  // The rest is for the wait at exit.
  absl::Duration stall_timeout() const { return stall_timeout_; }
  bool HasRequests() const { return !door_->idle(); }
  bool HasCallbacksToRun() const;
  // Whether a shutdown has cancelled what was left.
  bool has_given_up() const { return supervisor_handle_->abandoned; }
  // Never empty. It changes when a request, a batch or a callback ends.
  using Progress = std::vector<uint64_t>;
  Progress ReadProgress() const;

 private:
  absl::Status OpenDevices(const Options& options, uint64_t service,
                           size_t staging_threads,
                           std::shared_ptr<Policy> policy);
  absl::StatusOr<std::unique_ptr<CopyEngine>> OpenEngine(int device,
                                                         size_t staging_threads,
                                                         Workers& releaser);
  void OnDeviceFailed(int device, const absl::Status& cause) const;
  absl::StatusOr<std::vector<size_t>> OpenHost(const Options& options,
                                               uint64_t service,
                                               uint64_t cap_bytes);
  // Records that a pool of that device is made of slabs after all.
  void TurnOffPages(size_t device, const char* feature,
                    bool Capabilities::*flag, const absl::Status& reservation);
  absl::Status SpawnActors(const Options& options);
  Workers& AddWorkers(const char* name, size_t threads = 1);
  // Whether this is one of the threads that run the application's code.
  bool OwnsThisThread() const;
  void Stop();

  const ForkDetector fork_;
  const OpenedDevices opened_;
  // For each device: its processor's, less what its pools could not get.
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
  // Those below, and each device's own.
  std::vector<std::unique_ptr<Workers>> workers_;
  Workers& link_self_tests_;
  Workers& staging_;
  Workers& pinning_;

  PeerLinks links_{link_self_tests_};
  std::deque<Launcher> launchers_;
  std::vector<std::unique_ptr<DeviceActor>> device_actors_;
  std::unique_ptr<PoolActor> host_actor_;
  std::unique_ptr<PlacementActor> placement_;
  std::unique_ptr<PlacementActor> host_placement_;
  std::unique_ptr<Supervisor> supervisor_;
  std::optional<Door> door_;
  std::optional<PointerDoor> pointers_;
  std::once_flag stopped_;
  ShutdownThread shutdown_thread_;
};

}  // namespace berth::internal

#endif  // BERTH_SERVICE_RUNTIME_H_
