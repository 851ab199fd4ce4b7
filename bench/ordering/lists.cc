#include <algorithm>
#include <array>
#include <cstddef>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "bench/measure.h"
#include "bench/ordering/scenario.h"
#include "bench/ordering/support.h"

namespace berth::bench {

Costs QueuedLists(size_t count, ListStart start) {
  // Models a KV cache, which has a buffer for each layer.
  constexpr size_t kLayers = 32;
  constexpr size_t kBlockWords = 1024;
  constexpr size_t kBlocksPerList = 2;
  const size_t blocks = (count + 1) * kBlocksPerList;
  const size_t words = blocks * kBlockWords;
  BERTH_ASSIGN_OR_RETURN(const Service service,
                         Service::Start({.devices = "cpu=1GiB"}));
  std::array<DeviceRef<Word>, kLayers> on_device;
  std::array<PinnedBuf<Word>, kLayers> on_host;
  for (size_t layer = 0; layer < kLayers; ++layer) {
    BERTH_ASSIGN_OR_RETURN(
        on_device[layer],
        BufferWith(service.device(0), Sequence(words, 1 + layer * words)));
    BERTH_ASSIGN_OR_RETURN(on_host[layer],
                           service.AllocatePinned<Word>(words).Get());
    std::ranges::fill(on_host[layer], 0);
  }
  std::vector<BlockMove> moves(blocks);
  for (size_t block = 0; block < blocks; ++block) moves[block] = {block, block};
  std::ranges::shuffle(moves, std::mt19937_64(1));
  const auto send = [&](size_t index, CopyOptions options) {
    CopyList list;
    for (size_t layer = 0; layer < kLayers; ++layer) {
      list.AddBlocks(
          on_host[layer], on_device[layer], kBlockWords,
          std::span(moves).subspan(index * kBlocksPerList, kBlocksPerList));
    }
    return service.CopyMany(std::move(list), options);
  };
  BERTH_ASSIGN_OR_RETURN(BlockedStream busy,
                         BlockedStream::Create(service.device(0)));
  After after;
  if (start == ListStart::kAfterBusyStream) after = busy.stream();

  const Stopwatch total;
  std::vector<Future<void>> lists(count);
  for (size_t i = 0; i < count; ++i) lists[i] = send(i, {.after = after});
  BERTH_ASSIGN_OR_RETURN(
      const double urgent_seconds,
      Time([&] { return send(count, {.priority = Priority::kUrgent}).Get(); }));
  const size_t passed =
      count - std::ranges::count_if(lists, &Future<void>::ready);
  busy.Release();
  BERTH_RETURN_IF_ERROR(GetAll(lists));
  const double seconds = total.seconds();

  for (size_t layer = 0; layer < kLayers; ++layer) {
    BERTH_RETURN_IF_ERROR(CheckWords("a host buffer", on_host[layer],
                                     Sequence(words, 1 + layer * words)));
  }
  // The urgent list has to be checked for conflicts with the others, which the
  // actor may not have read yet. So its time can grow with their number.
  return std::vector<Cost>{
      {"each list", Divide(seconds, count)},
      {"the urgent list", urgent_seconds, /*constant=*/false,
       absl::StrFormat("it was answered before %d of %d lists", passed,
                       count)}};
}

Costs ListAcrossDevices(size_t count) {
  constexpr size_t kDevices = 4;
  constexpr size_t kBlockWords = 16;
  BERTH_ASSIGN_OR_RETURN(const Service service,
                         Service::Start({.devices = "cpu=4x1GiB"}));
  BERTH_ASSIGN_OR_RETURN(
      const PinnedBuf<Word> pool,
      service.AllocatePinned<Word>(2 * count * kBlockWords).Get());
  std::ranges::fill(pool, 0);
  std::array<DeviceRef<Word>, kDevices> sources;
  for (size_t i = 0; i < kDevices; ++i) {
    BERTH_ASSIGN_OR_RETURN(
        sources[i], BufferWith(service.device(static_cast<int>(i)),
                               Sequence(2 * kBlockWords, 1000 * (i + 1))));
  }
  // The two blocks of a call lie far apart, so the ranges that the calls span
  // all overlap, although no two write the same byte.
  CopyList list;
  std::vector<Word> expected(pool.size());
  for (size_t i = 0; i < count; ++i) {
    const DeviceRef<Word>& source = sources[i % kDevices];
    const std::array<BlockMove, 2> moves = {{{i, 0}, {count + i, 1}}};
    list.AddBlocks(pool, source, kBlockWords, moves);
    for (const BlockMove& move : moves) {
      std::copy_n(source.data() + move.from * kBlockWords, kBlockWords,
                  &expected[move.to * kBlockWords]);
    }
  }
  BERTH_ASSIGN_OR_RETURN(const double seconds, Time([&] {
                           return service.CopyMany(std::move(list)).Get();
                         }));
  BERTH_RETURN_IF_ERROR(CheckWords("the host buffer", pool, expected));
  return std::vector<Cost>{{"each AddBlocks", Divide(seconds, count)}};
}

}  // namespace berth::bench
