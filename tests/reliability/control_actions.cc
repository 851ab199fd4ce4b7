#include <array>
#include <future>
#include <memory>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "reliability/actions.h"
#include "reliability/round_trip.h"

namespace berth::test {
namespace {

constexpr absl::Duration kBriefly = absl::Milliseconds(2);

void CancelCopy(CheckingClient& client) {
  const auto trip = RoundTrip::Prepare(client, client.AnyDevice());
  if (!trip) return;
  Future<void> up = trip->Up();
  Future<void> down = trip->Down();
  (client.Below(2) == 0 ? up : down).Cancel();
  trip->Finish(std::move(up), std::move(down));
}

// Frees the borrowed memory right after the reply, so that a sanitizer reports
// any later access by Berth.
void MissDeadline(CheckingClient& client) {
  const auto trip = RoundTrip::Prepare(client, client.AnyDevice());
  if (!trip) return;
  Bytes back(trip->out.size());
  Future<void> up = trip->Up();
  Future<void> down = client.service().Copy(
      HostBuf<uint8_t>::Borrow(back), trip->there,
      {.deadline = absl::Now() + absl::Microseconds(client.Below(2000))});
  if (client.CheckAll(std::move(up), std::move(down)))
    client.ExpectBytes(back, trip->out);
}

void WaitForRoom(CheckingClient& client) {
  constexpr int kBurst = 24;
  const auto trip = RoundTrip::Prepare(client, client.AnyDevice());
  if (!trip) return;
  const CopyOptions may_wait = {.wait_for_room = absl::Milliseconds(20)};
  for (int i = 0; i < kBurst; ++i) trip->Up(may_wait).Detach();
  Future<void> up = trip->Up(may_wait);
  trip->Finish(std::move(up), trip->Down(may_wait));
}

void DropInFlight(CheckingClient& client) {
  const auto trip = RoundTrip::Prepare(client, client.AnyDevice());
  if (!trip) return;
  trip->Up().Detach();
  trip->Down().Detach();
}

void CallBack(CheckingClient& client) {
  const auto trip = RoundTrip::Prepare(client, client.AnyDevice());
  if (!trip) return;
  // If the callback ran twice or never, the promise would throw.
  std::promise<absl::Status> reply;
  std::future<absl::Status> replied = reply.get_future();
  Future<void> up = trip->Up();
  trip->Down().Then([reply = std::move(reply)](absl::Status status) mutable {
    reply.set_value(std::move(status));
  });
  if (replied.wait_for(absl::ToChronoSeconds(CheckingClient::kReplyTimeout)) !=
      std::future_status::ready) {
    client.GiveUp();
  }
  const bool came_down = client.Check(replied.get());
  if (client.Check(std::move(up)) && came_down)
    client.ExpectBytes(trip->back, trip->out);
}

// Asks twice for over half a device, so the buffers cannot share a device.
void WaitForMemory(CheckingClient& client) {
  const Device device = client.AnyDevice();
  const uint64_t bytes = device.Health().load.total_bytes / 2 + 1;
  Future<DeviceRef<uint8_t>> first =
      device.Allocate<uint8_t>(bytes, {.wait = kBriefly});
  Future<DeviceRef<uint8_t>> second =
      client.service().Allocate<uint8_t>(bytes, {.wait = kBriefly});
  if (client.Below(2) == 0) second.Cancel();
  client.Check(std::move(first));
  client.Check(std::move(second));
}

void PlaceGroup(CheckingClient& client) {
  const Service& service = client.service();
  const std::array sizes = {client.AnySize(), client.AnySize()};
  const auto group = client.Check(service.AllocateGroup<uint8_t>(
      sizes, Spread::kDistinctGpus, {.wait = kBriefly, .tenant = "groups"}));
  client.Expect(!group || group->at(0).device() != group->at(1).device(),
                "a group is spread as was asked");
  client.Check(service.Reserve(client.AnySize()));
  client.Check(service.Choose());
  client.Check(service.Explain<uint8_t>(client.AnySize()));
}

void ReadStats(CheckingClient& client) {
  const Device device = client.AnyDevice();
  if (const auto load = client.Check(device.Stats())) {
    client.Expect(load->free_bytes <= load->total_bytes,
                  "no more is free than there is");
  }
  for (const auto& stats : {client.Check(device.MemoryStats()),
                            client.Check(client.service().HostMemoryStats())}) {
    client.Expect(
        !stats || stats->reserved_bytes.current <= stats->capacity_bytes,
        "a pool keeps to its cap");
  }
  client.Check(device.Snapshot());
  client.Check(device.ResetPeakStats());
}

// `latest` needs no lock, because no callback outlasts its Subscription.
void Subscribe(CheckingClient& client) {
  const Service& service = client.service();
  std::vector<DeviceState> latest = service.Health();
  {
    const auto subscription = client.Check(
        service.Subscribe([&latest](std::span<const DeviceState> states) {
          latest.assign(states.begin(), states.end());
        }));
    if (const auto trip = RoundTrip::Prepare(client, client.AnyDevice()))
      trip->UpAndDown();
  }
  client.Expect(std::ssize(latest) == service.device_count(),
                "a subscriber hears of every device");
}

void DrainAndResume(CheckingClient& client) {
  const int device = client.AnyDevice().index();
  Future<void> drained = client.service().Drain(device, kBriefly);
  client.Check(client.service().Resume(device));
  client.Check(std::move(drained));
}

constexpr std::array kControlActions = {
    Action{"CancelCopy", CancelCopy},
    Action{"MissDeadline", MissDeadline},
    Action{"WaitForRoom", WaitForRoom},
    Action{"DropInFlight", DropInFlight},
    Action{"CallBack", CallBack},
    Action{"WaitForMemory", WaitForMemory},
    Action{"PlaceGroup", PlaceGroup},
    Action{"ReadStats", ReadStats},
    Action{"Subscribe", Subscribe},
    Action{"DrainAndResume", DrainAndResume},
};

}  // namespace

std::span<const Action> ControlActions() { return kControlActions; }

}  // namespace berth::test
