#include <algorithm>
#include <cstddef>
#include <optional>
#include <vector>

#include "bench/frozen_page.h"
#include "bench/measure.h"
#include "bench/ordering/scenario.h"
#include "bench/ordering/support.h"
#include "core/size.h"

namespace berth::bench {
namespace {

using internal::kMiB;

template <typename T>
Costs CancelAll(const Service& service, std::vector<Future<T>>& futures) {
  // These replies show that the placement and device actors have every request.
  BERTH_RETURN_IF_ERROR(service.Explain<Word>(1).Get().status());
  BERTH_RETURN_IF_ERROR(service.device(0).MemoryStats().Get().status());
  const Stopwatch watch;
  for (size_t i = futures.size(); i-- > 0;) futures[i].Cancel();
  for (Future<T>& future : futures) {
    BERTH_RETURN_IF_ERROR(CheckCancelled(future));
  }
  return std::vector<Cost>{{"each", Divide(watch.seconds(), futures.size())}};
}

}  // namespace

Costs CancelCopies(size_t count) {
  constexpr size_t kCopyWords = 4096;
  BERTH_ASSIGN_OR_RETURN(const Service service,
                         Service::Start({.devices = "cpu=1GiB"}));
  std::vector<Word> expected(count + kCopyWords);
  BERTH_ASSIGN_OR_RETURN(const DeviceRef<Word> buffer,
                         BufferWith(service.device(0), expected));
  const HostBuf<Word> source(Sequence(kCopyWords, 1));
  BERTH_ASSIGN_OR_RETURN(BlockedStream busy,
                         BlockedStream::Create(service.device(0)));
  Future<void> first = service.Copy(buffer.Slice(0, kCopyWords), source,
                                    {.after = busy.stream()});
  std::vector<Future<void>> copies(count);
  for (size_t i = 0; i < count; ++i) {
    copies[i] = service.Copy(buffer.Slice(i + 1, kCopyWords), source);
  }
  BERTH_ASSIGN_OR_RETURN(std::vector<Cost> costs, CancelAll(service, copies));

  busy.Release();
  BERTH_RETURN_IF_ERROR(first.Get());
  BERTH_RETURN_IF_ERROR(service.device(0).Synchronize().Get());
  std::ranges::copy(source, expected.begin());
  BERTH_RETURN_IF_ERROR(CheckWords("the buffer", WordsOf(buffer), expected));
  return costs;
}

Costs CancelAllocations(size_t count, MemoryHolder holder) {
  constexpr size_t kDeviceWords = 1024 * kMiB / sizeof(Word);
  // Too large for the device's actor to copy by itself.
  constexpr size_t kCopyWords = 8 * kMiB / sizeof(Word);
  constexpr absl::Duration kLongWait = absl::Hours(1);
  BERTH_ASSIGN_OR_RETURN(
      const Service service,
      Service::Start({.devices = "cpu=1GiB", .stall_timeout = kLongWait}));
  const Device device = service.device(0);
  BERTH_ASSIGN_OR_RETURN(DeviceRef<Word> all,
                         device.Allocate<Word>(kDeviceWords).Get());
  BERTH_ASSIGN_OR_RETURN(const PinnedBuf<Word> source,
                         service.AllocatePinned<Word>(kCopyWords).Get());
  std::optional<FrozenPage> frozen;
  std::vector<Future<void>> copies;
  if (holder == MemoryHolder::kRunningCopy) {
    // The copy stops at this page, and is then the buffer's only holder.
    frozen.emplace(
        reinterpret_cast<const std::byte*>(source.data() + kCopyWords / 2));
    copies.push_back(service.Copy(all.Slice(0, kCopyWords), source));
    all = {};
  }
  std::vector<Future<DeviceRef<Word>>> allocations(count);
  for (Future<DeviceRef<Word>>& allocation : allocations) {
    allocation = device.Allocate<Word>(1024, {.wait = kLongWait});
  }
  BERTH_ASSIGN_OR_RETURN(std::vector<Cost> costs,
                         CancelAll(service, allocations));

  frozen.reset();
  all = {};
  BERTH_RETURN_IF_ERROR(GetAll(copies));
  // No cancelled request may have kept any memory.
  BERTH_RETURN_IF_ERROR(
      device.Allocate<Word>(kDeviceWords, {.wait = absl::Seconds(5)})
          .Get()
          .status());
  return costs;
}

}  // namespace berth::bench
