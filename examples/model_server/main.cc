// Serves three times as many models as its two devices can hold, to concurrent
// clients. Berth decides which models to spill, and each comes back at the same
// address. Every answer is checked.
//
// Usage: model_server cpu|cuda [CHECKPOINT...]
//
// Each device is made just large enough for the largest checkpoint, and the
// checkpoints are loaded repeatedly, as if they were different models. With no
// CHECKPOINT, the program writes a few small ones of its own.

#include <berth/berth.h>
#include <berth/checkpoint.h>
#include <berth/random.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <future>
#include <iostream>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "score.h"

namespace {

constexpr int kDevices = 2;
constexpr int kOversubscription = 3;
constexpr int kClients = 4;
constexpr int kRequestsPerClient = 8;
constexpr uint64_t kMiB = 1 << 20;

// A real server would answer one request with the error, and carry on.
void Check(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Check(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

struct Source {
  berth::Checkpoint checkpoint;
  uint64_t bytes = 0;
  // The right answer to a prompt of 1, computed with no spilling.
  uint64_t score = 0;
};

struct Model {
  const Source* source = nullptr;
  int device = 0;
  // Read-only, so Berth drops these pages and reads them from the file again.
  std::vector<berth::AnyBuffer> buffers = {};
  // The addresses never change, so they are looked up once.
  std::vector<Weights> weights = {};
};

// Runs one request on the client's stream.
uint64_t Answer(const berth::Service& service, const berth::Stream& stream,
                const Model& model, uint64_t prompt) {
  const berth::Device device = service.device(model.device);
  const berth::DeviceRef<uint64_t> total = Check(
      device
          .Allocate<uint64_t>(1, {.wait = absl::Minutes(1),
                                  .zeroed = true,
                                  .kind = berth::AllocationKind::kSpillable})
          .Get());
  {
    const berth::Residency resident = Check(
        service.MakeResident(model.buffers, {total}, {.wait = absl::Minutes(1)})
            .Get());
    for (const Weights weights : model.weights) {
      uint64_t* const sum = total.data();
      Check(device.properties().capabilities.host_addressable
                ? stream.Call([=] { *sum += Score(weights, prompt); })
                : LaunchScore(device.properties().ordinal, stream.handle(),
                              weights, prompt, sum));
    }
    // The model may be spilled once the stream has run these kernels.
    Check(resident.RecordUse(stream));
  }
  const berth::HostBuf<uint64_t> answer(1);
  Check(service.Copy(answer, total, {.after = stream}).Get());
  return answer[0];
}

void RunClient(const berth::Service& service, const std::vector<Model>& models,
               uint64_t seed) {
  std::vector<berth::Stream> streams;
  streams.reserve(kDevices);
  for (int device = 0; device < kDevices; ++device)
    streams.push_back(Check(berth::Stream::Create(service.device(device))));
  std::mt19937_64 random(seed);
  for (int request = 0; request < kRequestsPerClient; ++request) {
    const Model& model = models[random() % models.size()];
    const uint64_t prompt = random() | 1;
    if (Answer(service, streams[model.device], model, prompt) !=
        model.source->score * prompt) {
      throw std::runtime_error("an answer is wrong");
    }
  }
}

Model Load(const berth::Service& service, const Source& source,
           const berth::AllocateOptions& options) {
  Model model = {&source};
  for (const auto& [name, tensor] :
       Check(source.checkpoint.Load(service, {.allocate = options}).Get())) {
    const berth::DeviceRef<uint8_t> bytes = tensor.As<uint8_t>();
    model.device = bytes.device();
    model.buffers.emplace_back(bytes);
    model.weights.push_back({bytes.data(), bytes.size()});
  }
  return model;
}

Source Open(const berth::Service& host, const std::filesystem::path& path) {
  Source source = {Check(berth::Checkpoint::Open(path))};
  const Model model = Load(host, source, {});
  for (const Weights weights : model.weights) {
    source.bytes += weights.bytes;
    source.score += Score(weights, /*prompt=*/1);
  }
  if (source.bytes == 0) throw std::runtime_error(path.string() + " is empty");
  return source;
}

Source Generate(const berth::Service& host, size_t mebibytes) {
  const auto weights =
      Check(host.Allocate<float>(mebibytes * kMiB / sizeof(float)).Get());
  Check(berth::Generator(host.device(0)).Uniform(weights).Get());
  const std::filesystem::path path =
      std::filesystem::temp_directory_path() /
      ("model_server-" + std::to_string(getpid()) + ".safetensors");
  const berth::Tensor tensor(weights, {static_cast<int64_t>(weights.size())});
  Check(berth::SaveCheckpoint(host, path, {{"weight", tensor}}).Get());
  Source source = Open(host, path);
  std::filesystem::remove(path);
  return source;
}

std::vector<Source> OpenAll(const std::vector<std::string>& paths) {
  const berth::Service host = Check(berth::Service::Start({.devices = "cpu"}));
  if (paths.empty())
    return {Generate(host, 24), Generate(host, 13), Generate(host, 7)};
  std::vector<Source> sources;
  sources.reserve(paths.size());
  for (const std::string& path : paths) sources.push_back(Open(host, path));
  return sources;
}

void Serve(const std::string& backend, const std::vector<Source>& sources) {
  // Leaves room for the tensors' padding, and for the answers.
  const uint64_t largest = std::ranges::max(sources, {}, &Source::bytes).bytes;
  const uint64_t device_mib = largest / kMiB + largest / kMiB / 16 + 8;
  const berth::Service service = Check(berth::Service::Start(
      {.devices = backend + ":0=" + std::to_string(kDevices) + "x" +
                  std::to_string(device_mib) + "MiB"}));

  std::vector<Model> models;
  uint64_t total = 0;
  while (total < kOversubscription * kDevices * device_mib * kMiB) {
    const Source& source = sources[models.size() % sources.size()];
    models.push_back(
        Load(service, source, {.kind = berth::AllocationKind::kSpillable}));
    total += source.bytes;
  }
  std::cout << "loaded " << models.size() << " models, " << total / kMiB
            << " MiB in all, on " << kDevices << " devices of " << device_mib
            << " MiB\n";

  std::vector<std::future<void>> clients;
  clients.reserve(kClients);
  for (uint64_t client = 0; client < kClients; ++client) {
    clients.push_back(std::async(std::launch::async, [&, client] {
      RunClient(service, models, client);
    }));
  }
  for (std::future<void>& client : clients) client.get();

  std::cout << kClients * kRequestsPerClient << " answers were right\n";
  for (int device = 0; device < kDevices; ++device) {
    const berth::SpillStats spill =
        Check(service.device(device).MemoryStats().Get()).spill;
    std::cout << "device " << device << ": " << spill.spilled_bytes / kMiB
              << " MiB spilled now, " << spill.copied_in_bytes / kMiB
              << " MiB copied in, " << spill.copied_out_bytes
              << " bytes copied out\n";
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::string backend = argc < 2 ? "" : argv[1];
  if (backend != "cpu" && backend != "cuda") {
    std::cerr << "usage: model_server cpu|cuda [CHECKPOINT...]\n";
    return 2;
  }
  try {
    Serve(backend, OpenAll({argv + 2, argv + argc}));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
  return 0;
}
