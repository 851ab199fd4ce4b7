#include "cluster/door.h"

#include <utility>

#include "core/errors.h"
#include "core/ready.h"
#include "core/thread.h"

namespace berth::cluster {

using internal::View;

template <typename T>
class Door::Request final : public internal::FutureState<T> {
 public:
  explicit Request(Door& door)
      : internal::FutureState<T>(&door.callbacks_), door_(door) {}

 private:
  friend class Door;

  void OnCancel() override {
    door_.mailbox_->Post([&client = door_.client_, ticket = ticket_] {
      client.allocator().Cancel(ticket);
      client.mover().Cancel(ticket);
    });
  }

  Door& door_;
  Ticket ticket_ = 0;
};

template <typename T, typename Function>
Door::State<T> Door::Admit(Function start, bool may_wait,
                           absl::Duration wait_for_room) {
  if (absl::Status room = callbacks_.CheckRoom(hasty_.limit()); !room.ok()) {
    return internal::Ready<T>(std::move(room));
  }
  internal::Gate& gate = may_wait ? patient_ : hasty_;
  internal::Gate::Pass pass = gate.Enter();
  if (!pass) {
    const Instant deadline =
        internal::Later(internal::Clock::now(), wait_for_room);
    while (!pass && gate.AwaitRoom(/*bytes=*/0, deadline)) pass = gate.Enter();
  }
  if (!pass) {
    return internal::Ready<T>(internal::RefusalAt(
        gate, may_wait ? "allocations that may wait" : "requests"));
  }
  const auto request = internal::MakeRef<Request<T>>(*this);
  // The request's place is free before the caller hears of it.
  Answer<T> answer =
      [request, pass = std::move(pass)](internal::Result<T> result) mutable {
        pass = {};
        request->Reply(std::move(result));
      };
  // So that tickets reach the client in their order.
  const std::lock_guard lock(admission_);
  request->ticket_ = ++last_ticket_;
  mailbox_->Post([start = std::move(start), ticket = last_ticket_,
                  answer = std::move(answer)]() mutable {
    start(ticket, std::move(answer));
  });
  return request;
}

Door::Door(const ClusterOptions& options, std::unique_ptr<Network> network,
           std::shared_ptr<Policy> policy)
    : hasty_(options.max_queued_requests),
      patient_(options.max_waiting_requests),
      network_(std::move(network)),
      mailbox_(network_->mailbox()),
      client_(*network_, releaser_, std::move(policy), options.node_timeout) {}

absl::Status Door::Start() {
  if (!callbacks_.Prepare() || !releaser_.Prepare())
    return internal::NoThread("callbacks");
  return network_->Start(client_);
}

Door::State<View> Door::Allocate(AllocationOrder order,
                                 absl::Duration wait_for_room) {
  const bool may_wait = order.deadline.has_value();
  return Admit<View>(
      [this, order = std::move(order)](Ticket ticket,
                                       Answer<View> answer) mutable {
        order.answer = [answer = std::move(answer)](
                           absl::StatusOr<std::vector<View>> all) mutable {
          if (!all.ok()) return answer(all.status());
          answer(std::move(all->front()));
        };
        client_.allocator().Start(ticket, std::move(order));
      },
      may_wait, wait_for_room);
}

Door::State<std::vector<View>> Door::AllocateGroup(
    AllocationOrder order, absl::Duration wait_for_room) {
  const bool may_wait = order.deadline.has_value();
  return Admit<std::vector<View>>(
      [this, order = std::move(order)](Ticket ticket, auto answer) mutable {
        order.answer = std::move(answer);
        client_.allocator().Start(ticket, std::move(order));
      },
      may_wait, wait_for_room);
}

Door::State<void> Door::Copy(CopyOrder order, absl::Duration wait_for_room) {
  return Admit<void>(
      [this, order = std::move(order)](Ticket ticket, auto answer) mutable {
        order.answer = std::move(answer);
        client_.mover().Start(ticket, std::move(order));
      },
      /*may_wait=*/false, wait_for_room);
}

Door::State<std::vector<NodeStats>> Door::Stats(Instant deadline) {
  return Admit<std::vector<NodeStats>>([this, deadline](Ticket, auto answer) {
    client_.census().Start(deadline, std::move(answer));
  });
}

Door::State<void> Door::Connect(std::vector<Address> addresses) {
  return Admit<void>([this, all = std::move(addresses)](Ticket, auto answer) {
    client_.roster().Connect(all, std::move(answer));
  });
}

Door::State<void> Door::Join(Address address) {
  return Admit<void>([this, node = std::move(address)](Ticket, auto answer) {
    client_.roster().Join(node, std::move(answer));
  });
}

Door::State<void> Door::Leave(Address address) {
  return Admit<void>([this, node = std::move(address)](Ticket, auto answer) {
    client_.roster().Leave(node, std::move(answer));
  });
}

void Door::Shutdown() {
  hasty_.Close();
  patient_.Close();
  if (!callbacks_.OwnsThisThread() && !releaser_.OwnsThisThread())
    return Stop();
  // This thread is one of those that Stop joins.
  internal::StopOnAnotherThread([self = shared_from_this()] { self->Stop(); });
}

void Door::Stop() {
  std::call_once(stopped_, [this] {
    mailbox_->Post([this] { client_.allocator().EndWaits(); });
    patient_.Drain();
    hasty_.Drain();
    network_->Stop();
    releaser_.Stop();
    callbacks_.Stop();
  });
}

}  // namespace berth::cluster
