#include "cluster/client/frontend.h"

#include <utility>

#include "core/errors.h"
#include "core/ready.h"
#include "core/thread.h"

namespace berth::cluster {

using internal::View;

template <typename T>
class ClusterFrontend::Request final : public internal::FutureState<T> {
 public:
  explicit Request(ClusterFrontend& frontend)
      : internal::FutureState<T>(&frontend.callbacks_), frontend_(frontend) {}

 private:
  friend class ClusterFrontend;

  void OnCancel() override {
    frontend_.tasks_->Post([&client = frontend_.client_, ticket = ticket_] {
      client.allocator().Cancel(ticket);
      client.copy_scheduler().Cancel(ticket);
      client.drain_requests().Cancel(ticket);
    });
  }

  ClusterFrontend& frontend_;
  Ticket ticket_ = 0;
};

template <typename T, typename Function>
ClusterFrontend::State<T> ClusterFrontend::Admit(Function start, bool may_wait,
                                                 absl::Duration wait_for_room) {
  if (absl::Status room = callbacks_.CheckRoom(immediate_.limit());
      !room.ok()) {
    return internal::Ready<T>(std::move(room));
  }
  internal::AdmissionLimiter& limiter = may_wait ? waiting_ : immediate_;
  internal::AdmissionLimiter::Permit permit =
      limiter.EnterBy(internal::Later(internal::Clock::now(), wait_for_room));
  if (!permit) {
    return internal::Ready<T>(internal::AdmissionError(
        limiter, may_wait ? "allocations that may wait" : "requests"));
  }
  const auto request = internal::MakeRef<Request<T>>(*this);
  // Frees the queue slot before replying, so the caller can at once send again.
  Answer<T> answer = [request, permit = std::move(permit)](
                         internal::Result<T> result) mutable {
    permit = {};
    request->Reply(std::move(result));
  };
  // The lock makes requests reach the network thread in ticket order.
  const std::lock_guard lock(admission_);
  request->ticket_ = ++last_ticket_;
  tasks_->Post([start = std::move(start), ticket = last_ticket_,
                answer = std::move(answer)]() mutable {
    start(ticket, std::move(answer));
  });
  return request;
}

ClusterFrontend::ClusterFrontend(const ClusterOptions& options,
                                 std::unique_ptr<Network> network,
                                 std::shared_ptr<Policy> policy)
    : immediate_(options.max_queued_requests),
      waiting_(options.max_waiting_requests),
      drain_notifier_(options.on_drain),
      network_(std::move(network)),
      tasks_(network_->tasks()),
      client_(*network_, releaser_, drain_notifier_, std::move(policy),
              options.node_timeout) {}

absl::Status ClusterFrontend::Start() {
  if (!callbacks_.Prepare() || !releaser_.Prepare() ||
      !drain_notifier_.Prepare())
    return internal::NoThread("callbacks");
  return network_->Start(client_);
}

ClusterFrontend::State<View> ClusterFrontend::Allocate(
    RemoteAllocationRequest request, absl::Duration wait_for_room) {
  const bool may_wait = request.deadline.has_value();
  return Admit<View>(
      [this, request = std::move(request)](Ticket ticket,
                                           Answer<View> answer) mutable {
        request.answer = [answer = std::move(answer)](
                             absl::StatusOr<std::vector<View>> all) mutable {
          if (!all.ok()) return answer(all.status());
          answer(std::move(all->front()));
        };
        client_.allocator().Start(ticket, std::move(request));
      },
      may_wait, wait_for_room);
}

ClusterFrontend::State<std::vector<View>> ClusterFrontend::AllocateGroup(
    RemoteAllocationRequest request, absl::Duration wait_for_room) {
  const bool may_wait = request.deadline.has_value();
  return Admit<std::vector<View>>(
      [this, request = std::move(request)](Ticket ticket, auto answer) mutable {
        request.answer = std::move(answer);
        client_.allocator().Start(ticket, std::move(request));
      },
      may_wait, wait_for_room);
}

ClusterFrontend::State<void> ClusterFrontend::Copy(
    RemoteCopyRequest request, absl::Duration wait_for_room) {
  return Admit<void>(
      [this, request = std::move(request)](Ticket ticket, auto answer) mutable {
        request.answer = std::move(answer);
        client_.copy_scheduler().Start(ticket, std::move(request));
      },
      /*may_wait=*/false, wait_for_room);
}

ClusterFrontend::State<View> ClusterFrontend::Migrate(
    View source, RemoteAllocationRequest request,
    absl::Duration wait_for_room) {
  const bool may_wait = request.deadline.has_value();
  return Admit<View>(
      [this, source = std::move(source), request = std::move(request)](
          Ticket ticket, auto answer) mutable {
        client_.Migrate(ticket, std::move(source), std::move(request),
                        std::move(answer));
      },
      may_wait, wait_for_room);
}

ClusterFrontend::State<void> ClusterFrontend::Drain(DrainRequest request) {
  return Admit<void>(
      [this, request = std::move(request)](Ticket ticket, auto answer) {
        client_.drain_requests().Start(ticket, request, std::move(answer));
      });
}

ClusterFrontend::State<std::vector<NodeStats>> ClusterFrontend::Stats(
    Instant deadline) {
  return Admit<std::vector<NodeStats>>([this, deadline](Ticket, auto answer) {
    client_.stats_collector().Start(deadline, std::move(answer));
  });
}

ClusterFrontend::State<void> ClusterFrontend::Connect(
    std::vector<HostPort> addresses) {
  return Admit<void>([this, all = std::move(addresses)](Ticket, auto answer) {
    client_.membership().Connect(all, std::move(answer));
  });
}

ClusterFrontend::State<void> ClusterFrontend::Join(HostPort address) {
  return Admit<void>([this, node = std::move(address)](Ticket, auto answer) {
    client_.membership().Join(node, std::move(answer));
  });
}

ClusterFrontend::State<void> ClusterFrontend::Leave(HostPort address) {
  return Admit<void>([this, node = std::move(address)](Ticket, auto answer) {
    client_.membership().Leave(node, std::move(answer));
  });
}

void ClusterFrontend::Shutdown() {
  immediate_.Close();
  waiting_.Close();
  if (!callbacks_.OwnsThisThread() && !releaser_.OwnsThisThread() &&
      !drain_notifier_.OwnsThisThread())
    return Stop();
  // Stop joins those threads, so it cannot run on one of them.
  internal::StopOnAnotherThread([self = shared_from_this()] { self->Stop(); });
}

void ClusterFrontend::Stop() {
  std::call_once(stopped_, [this] {
    tasks_->Post([this] {
      client_.allocator().EndWaits();
      client_.drain_requests().EndWaits();
    });
    waiting_.Drain();
    immediate_.Drain();
    drain_notifier_.Stop();
    network_->Stop();
    releaser_.Stop();
    callbacks_.Stop();
  });
}

}  // namespace berth::cluster
