#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "berth/checkpoint.h"
#include "berth/file.h"
#include "berth/graph.h"
#include "berth/random.h"
#include "berth/sharing.h"
#include "reliability/actions.h"
#include "reliability/round_trip.h"
#include "support/scratch_folder.h"

namespace berth::test {
namespace {

void CopyPinned(CheckingClient& client) {
  const auto trip = RoundTrip::Prepare(client, client.AnyDevice());
  if (!trip) return;
  Future<void> up = trip->Up();
  trip->Finish(std::move(up), trip->Down({.priority = Priority::kUrgent}));
}

void CopyPageable(CheckingClient& client) {
  const Service& service = client.service();
  const Bytes out = Pattern(client.AnySize(), client.Seed());
  Bytes back(out.size());
  const auto there = client.Check(service.Allocate<uint8_t>(out.size()));
  if (!there) return;
  Future<void> up = service.Copy(*there, HostBuf<const uint8_t>::Borrow(out));
  Future<void> down = service.Copy(HostBuf<uint8_t>::Borrow(back), *there);
  if (client.CheckAll(std::move(up), std::move(down)))
    client.ExpectBytes(back, out);
}

void CopyToPeer(CheckingClient& client) {
  const Service& service = client.service();
  const Device first = client.AnyDevice();
  const Device second =
      service.device((first.index() + 1) % service.device_count());
  const auto trip = RoundTrip::Prepare(client, first);
  if (!trip) return;
  const auto beyond = client.Check(second.Allocate<uint8_t>(trip->out.size()));
  if (!beyond) return;
  Future<void> up = trip->Up();
  Future<void> across = service.Copy(*beyond, trip->there);
  trip->Finish(std::move(up), std::move(across),
               service.Copy(trip->back, *beyond));
}

// Reverses the blocks on the way up, and again on the way down.
void CopyBlocks(CheckingClient& client) {
  constexpr size_t kBlocks = 16;
  const auto trip = RoundTrip::Prepare(client, client.AnyDevice());
  if (!trip) return;
  std::array<BlockMove, kBlocks> moves;
  for (size_t i = 0; i < kBlocks; ++i) moves[i] = {i, kBlocks - 1 - i};
  const size_t block_bytes = trip->out.size() / kBlocks;
  CopyList list;
  list.AddBlocks(trip->there, trip->out, block_bytes, moves);
  list.AddBlocks(trip->back, trip->there, block_bytes, moves);
  trip->Finish(client.service().CopyMany(std::move(list)));
}

// Sends bytes from a device through a file to another device, and through the
// file again to the host. Nothing waits, and the writes and the reads use two
// Files, so only Berth's ordering makes the bytes arrive.
void CopyThroughFile(CheckingClient& client) {
  const Service& service = client.service();
  const auto trip = RoundTrip::Prepare(client, client.AnyDevice());
  if (!trip) return;
  const size_t bytes = trip->out.size();
  const auto beyond = client.Check(client.AnyDevice().Allocate<uint8_t>(bytes));
  const ScratchFolder folder;
  // The file has its full length from the start. Otherwise a read after a
  // refused write would fail with OutOfRange.
  const std::string path = folder.Write("bytes", std::string(2 * bytes, 0));
  const auto writer = client.Check(File::Open(path, File::Mode::kReadWrite));
  const auto reader = client.Check(File::Open(path));
  if (!beyond || !writer || !reader) return;
  Future<void> up = trip->Up();
  Future<void> write =
      service.Copy(writer->Range<uint8_t>(0, bytes), trip->there);
  Future<void> read = service.Copy(*beyond, reader->Range<uint8_t>(0, bytes));
  Future<void> write_again =
      service.Copy(writer->Range<uint8_t>(bytes, bytes), *beyond);
  trip->Finish(std::move(up), std::move(write), std::move(read),
               std::move(write_again),
               service.Copy(trip->back, reader->Range<uint8_t>(bytes, bytes)));
}

// The save must see the upload before it, and not the fill after it.
void SaveAndLoad(CheckingClient& client) {
  const Service& service = client.service();
  const auto trip = RoundTrip::Prepare(client, client.AnyDevice());
  if (!trip) return;
  const ScratchFolder folder;
  const std::string path = folder.path() / "model.safetensors";
  const Tensor tensor(trip->there, {std::ssize(trip->there)});
  Future<void> up = trip->Up();
  Future<void> save = SaveCheckpoint(service, path, {{"weight", tensor}});
  if (!client.CheckAll(std::move(up), std::move(save),
                       service.Fill(trip->there, 0)))
    return;
  const auto checkpoint = client.Check(Checkpoint::Open(path));
  if (!checkpoint) return;
  const auto model = client.Check(checkpoint->Load(service));
  if (model)
    trip->Finish(service.Copy(trip->back, model->at("weight").As<uint8_t>()));
}

void FillAndZero(CheckingClient& client) {
  const auto trip =
      RoundTrip::Prepare(client, client.AnyDevice(), {.zeroed = true});
  if (!trip) return;
  const size_t half = trip->out.size() / 2;
  const uint8_t value = trip->out[0];
  std::ranges::fill(trip->out, 0);
  std::fill_n(trip->out.begin(), half, value);
  Future<void> fill = client.service().Fill(trip->there.Slice(0, half), value);
  trip->Finish(std::move(fill), trip->Down());
}

void UseDedicated(CheckingClient& client) {
  const auto trip = RoundTrip::Prepare(client, client.AnyDevice(),
                                       {.kind = AllocationKind::kDedicated});
  if (trip) trip->UpAndDown();
}

void Migrate(CheckingClient& client) {
  const Service& service = client.service();
  const auto trip = RoundTrip::Prepare(client, client.AnyDevice());
  if (!trip) return;
  Future<void> up = trip->Up();
  const auto moved = client.Check(service.Migrate(trip->there));
  if (client.Check(std::move(up)) && moved)
    trip->Finish(service.Copy(trip->back, *moved));
}

// Submits a host function in place of a kernel. It must run after the download.
void Launch(CheckingClient& client) {
  const Device device = client.AnyDevice();
  const auto trip = RoundTrip::Prepare(client, device);
  if (!trip) return;
  const auto seen = std::make_shared<std::atomic<int>>(-1);
  const uint8_t* const last = &trip->back[trip->back.size() - 1];
  const auto look = [seen, last](const Stream& stream) {
    // Reads `*last` now, since after a fault the function can outlast the
    // buffer.
    return stream.Call([seen, value = *last] { *seen = value; });
  };
  Future<void> up = trip->Up();
  Future<void> down = trip->Down();
  if (client.CheckAll(std::move(up), std::move(down),
                      device.Submit(look, {trip->back}, {}))) {
    client.Expect(*seen == trip->out[trip->out.size() - 1],
                  "a launch sees the copies before it");
  }
}

void DrawUniform(CheckingClient& client) {
  const Device device = client.AnyDevice();
  const auto trip = RoundTrip::Prepare(client, device);
  if (!trip) return;
  Future<void> draw = Generator(device).Uniform(trip->there.As<float>());
  if (!client.CheckAll(std::move(draw), trip->Down())) return;
  client.Expect(std::ranges::all_of(trip->back.As<float>(),
                                    [](float x) { return x >= 0 && x < 1; }),
                "uniform numbers are in [0, 1)");
}

// Chains upload -> stream -> event -> download, and checks that order.
void FollowStream(CheckingClient& client) {
  const Device device = client.AnyDevice();
  const auto trip = RoundTrip::Prepare(client, device);
  const auto stream = client.Check(Stream::Create(device));
  const auto event = client.Check(Event::Create(device));
  if (!trip || !stream || !event) return;
  const auto called = std::make_shared<std::atomic<bool>>(false);
  Future<void> up = trip->Up();
  const bool queued =
      client.Check(stream->Wait(up)) &&
      client.Check(stream->Call([called] { *called = true; })) &&
      client.Check(trip->there.RecordUse(*stream)) &&
      client.Check(event->Record(*stream));
  Future<void> down = trip->Down({.after = *event});
  if (!client.CheckAll(std::move(up), std::move(down)) || !queued) return;
  client.ExpectBytes(trip->back, trip->out);
  client.Expect(*called, "a copy waits for the event that it follows");
  client.Check(event->Synchronize());
}

void ReplayGraph(CheckingClient& client) {
  const Device device = client.AnyDevice();
  const auto buffer = client.Check(device.Allocate<uint8_t>(client.AnySize()));
  const auto stream = client.Check(Stream::Create(device));
  if (!buffer || !stream) return;
  const auto runs = std::make_shared<std::atomic<int>>(0);
  const auto graph = client.Check(
      Graph::Capture(*stream, {*buffer}, [&](const Stream& capturing) {
        return capturing.Call([runs] { ++*runs; });
      }));
  if (graph && client.Check(graph->Replay(*stream)) &&
      client.Check(graph->Replay(*stream)) &&
      client.Check(stream->Synchronize())) {
    client.Expect(*runs == 2, "a graph runs once for each replay");
  }
}

void PinOwnMemory(CheckingClient& client) {
  // Whole pages, so that no two clients pin the same one.
  struct alignas(65536) Pages {
    std::array<uint8_t, 65536> bytes;
  };
  const Service& service = client.service();
  auto trip = RoundTrip::Prepare(client, client.AnyDevice());
  const auto pages = std::make_shared<Pages>();
  const auto own = client.Check(service.Pin(std::span(pages->bytes), pages));
  if (!trip || !own) return;
  trip->back = own->Slice(0, trip->out.size());
  trip->UpAndDown();
}

void ExportAndImport(CheckingClient& client) {
  const Device device = client.AnyDevice();
  const auto trip =
      RoundTrip::Prepare(client, device, {.kind = AllocationKind::kShareable});
  if (!trip || !client.Check(trip->Up())) return;
  const auto descriptor = client.Check(ExportBuffer(trip->there));
  if (!descriptor) return;
  const auto imported = client.Check(
      ImportBuffer<uint8_t>(device, descriptor->get(), trip->there.size()));
  if (imported) trip->Finish(client.service().Copy(trip->back, *imported));
}

void UseArena(CheckingClient& client) {
  const Device device = client.AnyDevice();
  const auto stream = client.Check(Stream::Create(device));
  if (!stream) return;
  Arena arena(device, {.slab_bytes = size_t{1} << 20});
  const auto first = client.Check(arena.Allocate(client.AnySize(), *stream));
  const auto second = client.Check(arena.Allocate(client.AnySize(), *stream));
  if (!first || !second) return;
  client.Expect(*first != *second, "live allocations do not overlap");
  client.Check(arena.Free(*first, *stream));
}

void EmptyCaches(CheckingClient& client) {
  client.Check(client.AnyDevice().Synchronize());
  client.Check(client.AnyDevice().EmptyCache());
  client.Check(client.service().EmptyHostCache());
}

constexpr std::array kWorkActions = {
    Action{"CopyPinned", CopyPinned},
    Action{"CopyPageable", CopyPageable},
    Action{"CopyToPeer", CopyToPeer},
    Action{"CopyBlocks", CopyBlocks},
    Action{"CopyThroughFile", CopyThroughFile},
    Action{"SaveAndLoad", SaveAndLoad},
    Action{"FillAndZero", FillAndZero},
    Action{"UseDedicated", UseDedicated},
    Action{"Launch", Launch},
    Action{"DrawUniform", DrawUniform},
    Action{"FollowStream", FollowStream},
    Action{"ReplayGraph", ReplayGraph},
    Action{"PinOwnMemory", PinOwnMemory},
    Action{"ExportAndImport", ExportAndImport},
    Action{"UseArena", UseArena},
    Action{"Migrate", Migrate},
    Action{"EmptyCaches", EmptyCaches},
};

}  // namespace

std::span<const Action> WorkActions() { return kWorkActions; }

}  // namespace berth::test
