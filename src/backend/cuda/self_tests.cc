#include "backend/cuda/self_tests.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <future>
#include <thread>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "backend/cuda/cuda_stream.h"
#include "backend/uniform.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal::cuda {
namespace {

// Big enough to test a large pageable copy, which drivers treat differently.
constexpr uint64_t kDeviceScratchBytes = 2 * kMiB;
constexpr uint64_t kPinnedScratchBytes = 3 * kSelfTestBytes;

}  // namespace

// Also checks free memory, as drivers report some broken features as OOM too.
bool SelfTests::IsGpuFull(const absl::Status& failure) const {
  // Not 0, since some of what cuMemGetInfo calls free cannot be allocated.
  constexpr uint64_t kMinFreeBytes = 64 * kMiB;
  if (!absl::IsResourceExhausted(failure)) return false;
  const ContextScope scope(*context_);
  size_t free = 0;
  size_t total = 0;
  return context_->api().cuMemGetInfo(&free, &total) == CUDA_SUCCESS &&
         free < kMinFreeBytes;
}

absl::Status SelfTests::TestDevicePages(MemorySource& device) {
  BERTH_ASSIGN_OR_RETURN(std::unique_ptr<Scratch> page,
                         Scratch::Page(device, kDeviceScratchBytes));
  std::vector<std::byte> host(2 * kSelfTestBytes);
  BERTH_RETURN_IF_ERROR(RoundTrip(host.data(), page->data(), page->data()));
  device_scratch_ = std::move(page);
  return absl::OkStatus();
}

absl::Status SelfTests::TestPinnedMemory(MemorySource& pinned) {
  BERTH_ASSIGN_OR_RETURN(const std::unique_ptr<Scratch> host,
                         pinned.has_virtual_memory()
                             ? Scratch::Page(pinned, 2 * kSelfTestBytes)
                             : Scratch::Open(pinned, 2 * kSelfTestBytes));
  BERTH_ASSIGN_OR_RETURN(std::byte* const device, DeviceScratch());
  if (device == nullptr) return absl::OkStatus();
  return RoundTrip(host->data(), device, device);
}

absl::Status SelfTests::TestSharing() {
  const uint64_t bytes = RoundUp(kSelfTestBytes, device_->granule());
  const absl::StatusOr<std::unique_ptr<Region>> own =
      device_->AllocateShareable(bytes, 1);
  if (!own.ok())
    return IsGpuFull(own.status()) ? absl::OkStatus() : own.status();
  BERTH_ASSIGN_OR_RETURN(const int descriptor, (*own)->Export());
  const absl::Cleanup close_descriptor = [descriptor] { close(descriptor); };
  BERTH_ASSIGN_OR_RETURN(const std::unique_ptr<Region> imported,
                         device_->Import(descriptor, bytes));
  std::vector<std::byte> host(2 * kSelfTestBytes);
  return RoundTrip(host.data(), (*own)->data(), imported->data());
}

absl::Status SelfTests::TestRoute(CopyQueue& queue, Route route) {
  BERTH_ASSIGN_OR_RETURN(std::byte* const host, PinnedScratch());
  BERTH_ASSIGN_OR_RETURN(std::byte* const device, KernelScratch());
  return TryRoute(queue, route, host, device);
}

absl::Status SelfTests::TestUniformFill(CUfunction kernel) {
  BERTH_ASSIGN_OR_RETURN(std::byte* const target, KernelScratch());
  if (target == nullptr) return absl::OkStatus();
  constexpr uint64_t kWords = kSelfTestBytes / sizeof(uint32_t);
  // A new seed each time, so that an earlier test's output cannot pass.
  static std::atomic<uint64_t> last_seed = 0;
  const uint64_t seed = ++last_seed;
  std::vector<uint32_t> expected(kWords);
  FillUniform({DeviceAddress(expected.data()), kWords, seed, /*offset=*/0,
               UniformJob::kBits},
              /*thread=*/0, /*threads=*/1);

  BERTH_ASSIGN_OR_RETURN(CUstream handle, Stream());
  CudaStream stream(context_, {.uniform_kernel = kernel}, handle,
                    /*owned=*/false);
  BERTH_RETURN_IF_ERROR(
      stream.FillUniform({.to = target, .count = kWords, .seed = seed}));
  std::vector<uint32_t> actual(kWords);
  BERTH_RETURN_IF_ERROR(Copy(actual.data(), target));
  return CheckSelfTestBytes(actual.data(), expected.data(), kSelfTestBytes);
}

absl::Status SelfTests::TestGraphs() {
  // Use a new stream, because a failed test can leave its stream capturing.
  BERTH_ASSIGN_OR_RETURN(
      const std::shared_ptr<backend::Stream> stream,
      CudaStream::Create(context_, {.graphs = true}, /*high_priority=*/false));
  const auto calls = std::make_shared<std::atomic<int>>(0);
  BERTH_RETURN_IF_ERROR(stream->BeginCapture());
  const absl::Status recorded = stream->Call([calls] { ++*calls; });
  BERTH_ASSIGN_OR_RETURN(const std::unique_ptr<backend::Graph> graph,
                         stream->EndCapture());
  BERTH_RETURN_IF_ERROR(recorded);
  auto* const handle = static_cast<CUstream>(stream->handle());
  BERTH_RETURN_IF_ERROR(graph->Launch(handle));
  BERTH_RETURN_IF_ERROR(Finish(handle));
  return *calls == 1 ? absl::OkStatus()
                     : absl::InternalError("the test graph did not run once");
}

absl::Status SelfTests::TestPageableCopies(CopyQueue& queue, Route route) {
  // A copy call returns far sooner than this, unless it waits for the stream.
  static constexpr std::chrono::milliseconds kMaxBlockTime(250);
  BERTH_ASSIGN_OR_RETURN(std::byte* const device, DeviceScratch());
  if (device == nullptr)
    return absl::ResourceExhaustedError("the GPU has no memory for it");
  std::vector<std::byte> source(kDeviceScratchBytes);
  std::vector<std::byte> back(kDeviceScratchBytes);
  FillSelfTestPattern(source);
  const auto small_and_large = [](std::byte* to, const std::byte* from) {
    return std::array<Piece, 2>{{{to, from, kSelfTestBytes},
                                 {to + kSelfTestBytes, from + kSelfTestBytes,
                                  kDeviceScratchBytes - kSelfTestBytes}}};
  };
  const auto up = small_and_large(device, source.data());
  const auto down = small_and_large(back.data(), device);

  // Block the stream until both Submit calls return, to see whether they wait.
  std::promise<void> returned;
  const auto blocked = std::make_shared<std::atomic<bool>>(false);
  CudaStream stream(context_, {},
                    static_cast<CUstream>(queue.stream()->handle()),
                    /*owned=*/false);
  BERTH_RETURN_IF_ERROR(stream.Call([blocked, done = returned.get_future()] {
    *blocked = done.wait_for(kMaxBlockTime) == std::future_status::timeout;
  }));
  absl::Status submitted =
      queue.Submit({Direction::kUp, route, up, nullptr, /*insist=*/true});
  submitted.Update(
      queue.Submit({Direction::kDown, route, down, nullptr, /*insist=*/true}));
  returned.set_value();
  BERTH_RETURN_IF_ERROR(AwaitBatches(queue, 2));
  BERTH_RETURN_IF_ERROR(submitted);
  if (*blocked) {
    return absl::UnimplementedError(
        "the driver's asynchronous copies block on pageable memory");
  }
  return CheckSelfTestBytes(back.data(), source.data(), source.size());
}

absl::StatusOr<std::byte*> SelfTests::DeviceScratch() {
  if (device_scratch_ == nullptr) {
    auto opened = Scratch::Open(*device_, kDeviceScratchBytes);
    if (IsGpuFull(opened.status())) return nullptr;
    BERTH_ASSIGN_OR_RETURN(device_scratch_, std::move(opened));
  }
  return device_scratch_->data();
}

absl::StatusOr<std::byte*> SelfTests::PinnedScratch() {
  if (pinned_scratch_ == nullptr) {
    BERTH_ASSIGN_OR_RETURN(pinned_scratch_,
                           Scratch::Open(*pinned_, kPinnedScratchBytes));
  }
  return pinned_scratch_->data();
}

absl::StatusOr<std::byte*> SelfTests::KernelScratch() {
  BERTH_ASSIGN_OR_RETURN(std::byte* const device, DeviceScratch());
  if (device != nullptr || pinned_ == nullptr) return device;
  BERTH_ASSIGN_OR_RETURN(std::byte* const host, PinnedScratch());
  return host + 2 * kSelfTestBytes;
}

absl::Status SelfTests::Copy(void* to, const void* from) {
  BERTH_ASSIGN_OR_RETURN(CUstream stream, Stream());
  const ContextScope scope(*context_);
  const DriverApi& api = context_->api();
  absl::Status status =
      api.Check(api.cuMemcpyAsync(DeviceAddress(to), DeviceAddress(from),
                                  kSelfTestBytes, stream),
                "cuMemcpyAsync");
  status.Update(Finish(stream));
  return status;
}

absl::Status SelfTests::Finish(CUstream stream) const {
  const ContextScope scope(*context_);
  const DriverApi& api = context_->api();
  const CUresult result = api.cuStreamSynchronize(stream);
  // After a non-sticky error, the work may still be using its memory.
  while (result != CUDA_SUCCESS &&
         api.cuStreamQuery(stream) == CUDA_ERROR_NOT_READY) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  return api.Check(result, "cuStreamSynchronize");
}

absl::Status SelfTests::RoundTrip(std::byte* host, std::byte* write_to,
                                  const std::byte* read_from) {
  std::byte* const back = host + kSelfTestBytes;
  FillSelfTestPattern({host, kSelfTestBytes});
  std::fill_n(back, kSelfTestBytes, std::byte{0});
  BERTH_RETURN_IF_ERROR(Copy(write_to, host));
  BERTH_RETURN_IF_ERROR(Copy(back, read_from));
  return CheckSelfTestBytes(back, host, kSelfTestBytes);
}

absl::StatusOr<CUstream> SelfTests::Stream() {
  if (stream_ == nullptr) {
    BERTH_ASSIGN_OR_RETURN(
        stream_, CudaStream::Create(context_, {}, /*high_priority=*/false));
  }
  return static_cast<CUstream>(stream_->handle());
}

}  // namespace berth::internal::cuda
