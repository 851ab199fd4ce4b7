#include "backend/self_test.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

absl::Status SubmitAndWait(CopyQueue& queue, const Batch& batch) {
  absl::Status status = CallBackend([&] { return queue.Submit(batch); });
  BERTH_RETURN_IF_ERROR(AwaitBatches(queue, 1));
  return status;
}

absl::Status CopyAndWait(CopyQueue& queue, Direction direction, std::byte* to,
                         const std::byte* from,
                         const Processor* peer = nullptr) {
  const Piece piece{to, from, kSelfTestBytes};
  return SubmitAndWait(queue, {direction, Route::kLoop, {&piece, 1}, peer});
}

absl::StatusOr<std::unique_ptr<PageRange>> ReserveOnePage(MemorySource& source,
                                                          uint64_t bytes) {
  return source.Reserve(std::max(source.granule(), std::bit_ceil(bytes)), 1);
}

// Fills the first half of `host` with a pattern, and clears the second.
void PrepareRoundTrip(std::byte* host) {
  FillSelfTestPattern({host, kSelfTestBytes});
  std::memset(host + kSelfTestBytes, 0, kSelfTestBytes);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Scratch>> Scratch::Open(MemorySource& source,
                                                       uint64_t bytes) {
  if (source.has_virtual_memory()) {
    auto range = ReserveOnePage(source, bytes);
    if (range.ok()) return Map(*std::move(range));
  }
  auto slab = std::make_unique<Scratch>();
  BERTH_ASSIGN_OR_RETURN(slab->region_,
                         source.AllocateSlab(RoundUp(bytes, source.granule())));
  return slab;
}

absl::StatusOr<std::unique_ptr<Scratch>> Scratch::Page(MemorySource& source,
                                                       uint64_t bytes) {
  BERTH_ASSIGN_OR_RETURN(std::unique_ptr<PageRange> range,
                         ReserveOnePage(source, bytes));
  return Map(std::move(range));
}

absl::StatusOr<std::unique_ptr<Scratch>> Scratch::Map(
    std::unique_ptr<PageRange> range) {
  BERTH_RETURN_IF_ERROR(range->Map(0, 1));
  auto page = std::make_unique<Scratch>();
  page->mapped_ = range.get();
  page->region_ = std::move(range);
  return page;
}

Scratch::~Scratch() {
  if (mapped_ != nullptr) mapped_->Unmap(0, 1);
}

void FillSelfTestPattern(std::span<std::byte> bytes) {
  static std::atomic<size_t> calls = 0;
  size_t next = calls++;
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(1 + next++ % 251);
}

absl::Status CheckSelfTestBytes(const void* actual, const void* expected,
                                size_t bytes) {
  return std::memcmp(actual, expected, bytes) == 0
             ? absl::OkStatus()
             : absl::InternalError("a self-test gave the wrong bytes");
}

absl::Status AwaitBatches(CopyQueue& queue, size_t count) {
  while (true) {
    BERTH_ASSIGN_OR_RETURN(const size_t finished, queue.Retire());
    if (finished >= count) return absl::OkStatus();
    count -= finished;
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

absl::Status TryRoute(CopyQueue& queue, Route route, std::byte* pinned,
                      std::byte* device) {
  PrepareRoundTrip(pinned);
  std::byte* const back = pinned + kSelfTestBytes;
  // The three pieces make the copy kernel use 16-, 4- and 1-byte words.
  const std::array<Piece, 3> up = {{{device, pinned, 5001},
                                    {device + 6001, pinned + 5, 4200},
                                    {device + 11000, pinned + 1, 99}}};
  std::array<Piece, 3> down = {};
  std::transform(up.begin(), up.end(), down.begin(), [&](const Piece& piece) {
    return Piece{back + (piece.to - device), piece.to, piece.bytes};
  });
  BERTH_RETURN_IF_ERROR(SubmitAndWait(
      queue, {Direction::kUp, route, up, nullptr, /*insist=*/true}));
  BERTH_RETURN_IF_ERROR(SubmitAndWait(
      queue, {Direction::kDown, route, down, nullptr, /*insist=*/true}));
  for (size_t i = 0; i < up.size(); ++i)
    BERTH_RETURN_IF_ERROR(
        CheckSelfTestBytes(down[i].to, up[i].from, up[i].bytes));
  return absl::OkStatus();
}

absl::Status TestPeerLink(Processor& to, Processor& from) {
  if (to.properties().backend != from.properties().backend)
    return absl::UnimplementedError("two back ends have no direct link");
  BERTH_RETURN_IF_ERROR(to.OpenLinkFrom(from));
  BERTH_ASSIGN_OR_RETURN(
      const auto host, Scratch::Open(*to.pinned_memory(), 2 * kSelfTestBytes));
  BERTH_ASSIGN_OR_RETURN(const auto source,
                         Scratch::Open(*from.device_memory(), kSelfTestBytes));
  BERTH_ASSIGN_OR_RETURN(const auto target,
                         Scratch::Open(*to.device_memory(), kSelfTestBytes));
  BERTH_ASSIGN_OR_RETURN(const std::unique_ptr<CopyQueue> source_queue,
                         from.CreateQueue({}));
  BERTH_ASSIGN_OR_RETURN(const std::unique_ptr<CopyQueue> target_queue,
                         to.CreateQueue({}));
  PrepareRoundTrip(host->data());
  std::byte* const back = host->data() + kSelfTestBytes;
  BERTH_RETURN_IF_ERROR(
      CopyAndWait(*source_queue, Direction::kUp, source->data(), host->data()));
  // The target could still hold the pattern from another link's self-test.
  BERTH_RETURN_IF_ERROR(
      CopyAndWait(*target_queue, Direction::kZero, target->data(), nullptr));
  BERTH_RETURN_IF_ERROR(CopyAndWait(*target_queue, Direction::kPeer,
                                    target->data(), source->data(), &from));
  BERTH_RETURN_IF_ERROR(
      CopyAndWait(*target_queue, Direction::kDown, back, target->data()));
  return CheckSelfTestBytes(back, host->data(), kSelfTestBytes);
}

}  // namespace berth::internal
