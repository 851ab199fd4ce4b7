#ifndef BERTH_CLUSTER_CLIENT_FRONTEND_H_
#define BERTH_CLUSTER_CLIENT_FRONTEND_H_

#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/status.h"
#include "berth/cluster.h"
#include "cluster/client/cluster_client.h"
#include "cluster/client/requests.h"
#include "cluster/transport/network.h"
#include "core/admission_limiter.h"
#include "core/callback_runner.h"
#include "core/environment.h"
#include "core/worker_pool.h"

namespace berth::cluster {

// Implements Cluster. It admits validated requests on the caller's thread, and
// posts them to the ClusterClient on the network thread. Thread-safe.
class ClusterFrontend : public std::enable_shared_from_this<ClusterFrontend> {
 public:
  template <typename T>
  using State = internal::RefPtr<internal::FutureState<T>>;

  ClusterFrontend(const ClusterOptions& options,
                  std::unique_ptr<Network> network,
                  std::shared_ptr<Policy> policy);

  // Starts the client, with no nodes. Send no request unless Start succeeded.
  absl::Status Start();

  // Whether this client allocated `block`.
  bool Owns(const RemoteBlock& block) const { return block.BelongsTo(*tasks_); }
  bool is_forked() const { return tasks_->is_forked(); }

  // These four overwrite `request.answer`.
  State<internal::View> Allocate(RemoteAllocationRequest request,
                                 absl::Duration wait_for_room);
  State<std::vector<internal::View>> AllocateGroup(
      RemoteAllocationRequest request, absl::Duration wait_for_room);
  State<void> Copy(RemoteCopyRequest request, absl::Duration wait_for_room);
  State<internal::View> Migrate(internal::View source,
                                RemoteAllocationRequest request,
                                absl::Duration wait_for_room);

  State<void> Drain(DrainRequest request);
  State<std::vector<NodeStats>> Stats(Instant deadline);
  State<void> Connect(std::vector<HostPort> addresses);
  State<void> Join(HostPort address);
  State<void> Leave(HostPort address);

  // Implements Cluster::Shutdown. Call Shutdown before destroying this object.
  void Shutdown();

 private:
  template <typename T>
  class Request;

  // Runs `start(Ticket, Answer<T>)` on the network thread, unless the limit on
  // unanswered requests refuses it.
  template <typename T, typename Function>
  State<T> Admit(Function start, bool may_wait = false,
                 absl::Duration wait_for_room = absl::ZeroDuration());
  void Stop();

  internal::AdmissionLimiter immediate_;
  internal::AdmissionLimiter waiting_;
  internal::Environment environment_;
  internal::CallbackRunner callbacks_{environment_};
  internal::WorkerPool releaser_{"berth-release", 1};
  DrainNotifier drain_notifier_;
  const std::unique_ptr<Network> network_;
  const std::shared_ptr<TaskQueue> tasks_;
  ClusterClient client_;
  std::mutex admission_;
  Ticket last_ticket_ = 0;
  std::once_flag stopped_;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_FRONTEND_H_
