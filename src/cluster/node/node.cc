#include "berth/cluster/node.h"

#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "cluster/node/node_server.h"
#include "cluster/transport/address.h"
#include "cluster/transport/network.h"
#include "core/errors.h"
#include "core/fork.h"
#include "core/status_macros.h"
#include "core/user_code.h"
#include "core/worker_pool.h"

namespace berth {
namespace {

// Caps queued on_event calls, since anyone who can reach the port causes them.
constexpr size_t kMostPendingEvents = 1024;

}  // namespace

class ClusterNode::Parts {
 public:
  Parts(Service service, std::unique_ptr<cluster::Network> network,
        std::function<void(const std::string&)> on_event)
      : on_event_(std::move(on_event)),
        service_(std::move(service)),
        network_(std::move(network)) {}
  ~Parts() { Shutdown(); }

  absl::Status Listen(const cluster::HostPort& address) {
    if (on_event_ && !events_.Prepare()) return internal::NoThread("on_event");
    BERTH_RETURN_IF_ERROR(
        network_->Start(server_.emplace(service_, *network_, drains_, log_)));
    // Clients must hear of a drain at once, whoever began it.
    BERTH_ASSIGN_OR_RETURN(
        health_changes_,
        service_.Subscribe([this, last = std::vector<Health>()](
                               std::span<const DeviceState> states) mutable {
          std::vector<Health> now;
          for (const DeviceState& state : states)
            now.push_back(state.load.health);
          if (std::exchange(last, now) != now)
            network_->tasks()->Post([this] { server_->NoteChange(); });
        }));
    BERTH_ASSIGN_OR_RETURN(address_, network_->Listen(address));
    return absl::OkStatus();
  }

  JoinedList<void> Drain(absl::Duration timeout) {
    return drains_.DrainToStop(timeout);
  }

  void Shutdown() {
    if (network_->tasks()->is_forked()) return;
    std::call_once(stopped_, [this] {
      health_changes_.reset();
      network_->Stop();
      server_.reset();
      service_.Shutdown();
      events_.Stop();
    });
  }

  const cluster::HostPort& address() const { return address_; }
  const Service& service() const { return service_; }

 private:
  void Log(std::string event) {
    if (!on_event_ || events_.backlog() >= kMostPendingEvents) return;
    events_.Post([this, event = std::move(event)] {
      internal::CallUserCode("on_event", [&] { on_event_(event); });
    });
  }

  const std::function<void(const std::string&)> on_event_;
  internal::WorkerPool events_{"berth-events", 1};
  Service service_;
  const std::unique_ptr<cluster::Network> network_;
  const cluster::NodeServer::Log log_ = [this](std::string event) {
    Log(std::move(event));
  };
  cluster::DrainControl drains_{service_, log_};
  std::optional<cluster::NodeServer> server_;
  std::optional<Subscription> health_changes_;
  cluster::HostPort address_;
  std::once_flag stopped_;
};

absl::StatusOr<ClusterNode> ClusterNode::Start(const NodeOptions& options) {
  BERTH_ASSIGN_OR_RETURN(const auto address,
                         cluster::HostPort::Parse(options.address));
  BERTH_ASSIGN_OR_RETURN(auto network, cluster::Network::Create(
                                           {options.credentials, options.lease,
                                            cluster::TlsSide::kNode},
                                           "lease"));
  BERTH_ASSIGN_OR_RETURN(Service service, Service::Start(options.service));
  auto parts = std::make_shared<Parts>(std::move(service), std::move(network),
                                       options.on_event);
  BERTH_RETURN_IF_ERROR(parts->Listen(address));
  return ClusterNode(internal::LeakInChild(std::move(parts)));
}

ClusterNode::ClusterNode(std::shared_ptr<Parts> parts)
    : parts_(std::move(parts)) {}
ClusterNode::ClusterNode(ClusterNode&&) noexcept = default;
ClusterNode& ClusterNode::operator=(ClusterNode&&) noexcept = default;
ClusterNode::~ClusterNode() = default;

std::string ClusterNode::address() const {
  return parts_->address().ToString();
}

const Service& ClusterNode::service() const { return parts_->service(); }

JoinedList<void> ClusterNode::Drain(absl::Duration timeout) {
  return parts_->Drain(timeout);
}

void ClusterNode::Shutdown() { parts_->Shutdown(); }

}  // namespace berth
