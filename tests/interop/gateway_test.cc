#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>
#include <cstddef>
#include <latch>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>

#include "berth/caf.h"
#include "support/service_test.h"

namespace berth::test {
namespace {

class GatewayTest : public testing::Test {
 protected:
  void TearDown() override { service_->Shutdown(); }

  template <typename Request>
  auto Send(Request request) {
    return self_->request(gateway_, caf::infinite, std::move(request));
  }

  template <typename Reply, typename Pending>
  static auto Receive(Pending pending) {
    Reply answer;
    pending.receive(
        [&](Reply& reply) { answer = std::move(reply); },
        [](caf::error& error) { throw std::runtime_error(to_string(error)); });
    return std::move(answer.result);
  }

  absl::StatusOr<DeviceRef<std::byte>> Ask(gateway::Allocate request) {
    return Receive<gateway::Allocated>(Send(std::move(request)));
  }
  absl::Status Ask(gateway::Copy request) {
    return Receive<gateway::Copied>(Send(std::move(request)));
  }
  absl::StatusOr<DeviceLoad> Ask(gateway::Stats request) {
    return Receive<gateway::Load>(Send(request));
  }

  // Returns once the gateway has taken the messages that were sent before.
  void Flush() { ASSERT_OK(Ask(gateway::Stats{0})); }

  caf::actor_system_config config_;
  // One worker, so that a gateway that blocked would hang the test.
  caf::actor_system system_{config_.set("scheduler.max-threads", 1)};
  const std::shared_ptr<Service> service_ =
      std::make_shared<Service>(Must(StartService(
          system_, {.devices = "cpu=2x16MiB",
                    .max_waiting_requests = 1,
                    .tenant_quotas = {{std::string(40, 't'), kMiB}}})));
  const Gateway gateway_ = Must(SpawnGateway(system_, service_));
  caf::scoped_actor self_{system_};
};

TEST_F(GatewayTest, ADefaultStreamMustNameItsDevice) {
  const auto buffer = Must(Ask(gateway::Allocate(64)));
  const HostBuf<std::byte> host(64);
  EXPECT_THAT(Ask(gateway::Copy(host, buffer, {.after = StreamView()})),
              StatusIs(Code::kInvalidArgument, HasSubstr("default stream")));
  const Stream named = Must(Stream::Wrap(service_->device(0)));
  EXPECT_OK(Ask(gateway::Copy(host, buffer, {.after = named})));
}

TEST_F(GatewayTest, CopiesActInTheOrderOfTheMessages) {
  const auto buffer = Must(Ask(gateway::Allocate(kMiB))).As<uint8_t>();
  const auto pinned = Must(Receive<gateway::AllocatedPinned>(
                               Send(gateway::AllocatePinned(kMiB))))
                          .As<uint8_t>();
  for (uint64_t seed = 1; seed <= 8; ++seed) {
    caf::anon_send(gateway_,
                   gateway::Copy(buffer, HostBuf(Pattern(kMiB, seed))));
  }
  ASSERT_OK(Ask(gateway::Copy(pinned, buffer)));
  EXPECT_TRUE(SameBytes(pinned, Pattern(kMiB, 8)));
}

TEST_F(GatewayTest, StatsSeeAnAllocationOnANamedDevice) {
  ASSERT_OK_AND_ASSIGN(const auto buffer,
                       Ask(gateway::Allocate(4 * kMiB, {}, 1)));
  EXPECT_EQ(buffer.device(), 1);
  EXPECT_EQ(Must(Ask(gateway::Stats{1})).free_bytes, 12 * kMiB);
}

class FreeBytes final : public caf::event_based_actor {
 public:
  using event_based_actor::event_based_actor;

  caf::behavior make_behavior() override {
    return {[](const gateway::Load& load) { return load.result->free_bytes; }};
  }
};

TEST_F(GatewayTest, ComposesWithOtherActors) {
  const caf::actor composed =
      system_.spawn<FreeBytes>() * caf::actor_cast<caf::actor>(gateway_);
  uint64_t bytes = 0;
  self_->request(composed, caf::infinite, gateway::Stats{0})
      .receive([&](uint64_t reply) { bytes = reply; }, [](caf::error&) {});
  EXPECT_EQ(bytes, 16 * kMiB);
}

TEST_F(GatewayTest, NoMessageKeepsABufferPastItsReply) {
  for (int round = 0; round < 50; ++round) {
    ASSERT_OK_AND_ASSIGN(const auto all,
                         Ask(gateway::Allocate(16 * kMiB, {}, 0)));
    ASSERT_OK(Ask(gateway::Copy(all.Slice(0, 1), HostBuf<std::byte>(1))));
  }
}

TEST_F(GatewayTest, BadRequestsGetTheServicesStatuses) {
  EXPECT_THAT(Ask(gateway::Allocate(kGiB)), StatusIs(Code::kResourceExhausted));
  EXPECT_THAT(Ask(gateway::Allocate(1, {.alignment = 3})),
              StatusIs(Code::kInvalidArgument));
  EXPECT_THAT(Ask(gateway::Stats{2}), StatusIs(Code::kOutOfRange));
  EXPECT_THAT(Ask(gateway::Copy(Must(Ask(gateway::Allocate(8))),
                                HostBuf<std::byte>(9))),
              StatusIs(Code::kInvalidArgument, HasSubstr("9")));
  EXPECT_THAT(SpawnGateway(system_, nullptr), StatusIs(Code::kInvalidArgument));
}

TEST_F(GatewayTest, AMessageOwnsItsTenantsName) {
  std::string tenant(40, 't');
  const gateway::Allocate request(2 * kMiB, {.tenant = tenant});
  tenant.assign(40, 'x');
  EXPECT_THAT(Ask(request),
              StatusIs(Code::kResourceExhausted, HasSubstr("ttt")));
}

TEST_F(GatewayTest, AWaitBlocksNobodyAndObeysTheLimit) {
  DeviceRef<std::byte> filler = Must(Ask(gateway::Allocate(16 * kMiB, {}, 0)));
  const gateway::Allocate may_wait(kMiB, {.wait = kLongWait}, 0);
  auto waiting = Send(may_wait);
  EXPECT_EQ(ReasonOf(Ask(may_wait).status()), Reason::kQueueFull);
  filler = {};
  EXPECT_OK(Receive<gateway::Allocated>(std::move(waiting)));
}

TEST_F(GatewayTest, ShutdownAnswersEveryone) {
  const auto filler = Must(Ask(gateway::Allocate(16 * kMiB, {}, 0)));
  auto waiting = Send(gateway::Allocate(kMiB, {.wait = kLongWait}, 0));
  Flush();
  service_->Shutdown();
  EXPECT_THAT(Receive<gateway::Allocated>(std::move(waiting)),
              StatusIs(Code::kCancelled));
  EXPECT_THAT(Ask(gateway::Stats{0}), StatusIs(Code::kFailedPrecondition));
}

TEST_F(GatewayTest, AGatewayThatWasKilledStillAnswersWhatItTook) {
  DeviceRef<std::byte> filler = Must(Ask(gateway::Allocate(16 * kMiB, {}, 0)));
  auto waiting = Send(gateway::Allocate(kMiB, {.wait = kLongWait}, 0));
  Flush();
  self_->send_exit(gateway_, caf::exit_reason::kill);
  self_->wait_for(gateway_);
  filler = {};
  EXPECT_OK(Receive<gateway::Allocated>(std::move(waiting)));
}

TEST_F(GatewayTest, TheServicesActorsRunInTheApplicationsSystem) {
  const size_t before = system_.registry().running();
  Service second = Must(StartService(system_, {.devices = "cpu=3x16MiB"}));
  // Three devices, the pinned pool, two placement actors, the spill actor and
  // the supervisor.
  EXPECT_EQ(system_.registry().running(), before + 8);
  second.Shutdown();
  EXPECT_TRUE(
      Eventually([&] { return system_.registry().running() == before; }));
}

TEST_F(GatewayTest, AWatcherHearsOfEachDeviceAndThenOfChanges) {
  ASSERT_OK(Receive<gateway::Watching>(Send(gateway::Watch())));
  const auto next = [this] {
    std::pair<int, Health> heard;
    self_->receive([&](const gateway::HealthChanged& news) {
      heard = {news.device, news.state.load.health};
    });
    return heard;
  };
  EXPECT_EQ(next(), std::pair(0, Health::kHealthy));
  EXPECT_EQ(next(), std::pair(1, Health::kHealthy));
  const auto changes_only_the_load = Must(Ask(gateway::Allocate(kMiB, {}, 0)));
  ASSERT_OK(service_->Drain(1).Get());
  EXPECT_EQ(next(), std::pair(1, Health::kDraining));
  ASSERT_OK(service_->Resume(1));
  EXPECT_EQ(next(), std::pair(1, Health::kHealthy));
}

TEST(SpawnGatewayTest, TheCallersThreadCanOutliveTheActorSystem) {
  caf::actor_system_config config;
  config.set("scheduler.max-threads", 1);
  auto system = std::make_unique<caf::actor_system>(config);
  const auto service =
      std::make_shared<Service>(Must(Service::Start({.devices = "cpu=16MiB"})));
  std::latch spawned(1);
  std::latch destroyed(1);
  const std::jthread pool_thread([&] {
    EXPECT_OK(SpawnGateway(*system, service));
    spawned.count_down();
    destroyed.wait();
  });
  spawned.wait();
  system = nullptr;
  destroyed.count_down();
}

TEST_F(GatewayTest, AMessageOwnsItsLabel) {
  std::string label(40, 'l');
  const gateway::Allocate request(1, {.label = label}, 0);
  label.assign(40, 'x');
  const auto buffer = Must(Ask(request));
  EXPECT_EQ(Must(service_->device(0).Snapshot()).at(0).label,
            std::string(40, 'l'));
}

}  // namespace
}  // namespace berth::test
