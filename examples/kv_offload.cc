// Swaps the scattered blocks of a KV cache out to pinned memory and back, one
// request for each sequence, and checks that no byte is lost.
//
// Usage: kv_offload [DEVICES]

#include <berth/berth.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

namespace {

using Word = uint32_t;
// A sequence's block table: where each of its blocks is.
using Blocks = std::vector<size_t>;

constexpr size_t kBlockWords = 4096;
constexpr size_t kSequenceBlocks = 48;
constexpr size_t kSequences = 12;
// The device holds a third of the sequences.
constexpr size_t kResident = 4;

// A buffer, divided into blocks that are handed out in random order.
template <typename Buffer>
struct Tier {
  explicit Tier(Buffer memory)
      : buffer(std::move(memory)), free(buffer.size() / kBlockWords) {
    std::iota(free.begin(), free.end(), 0);
    std::mt19937 random(free.size());
    std::ranges::shuffle(free, random);
  }

  size_t Take() {
    const size_t block = free.back();
    free.pop_back();
    return block;
  }

  Buffer buffer;
  Blocks free;
};

// Moves a sequence to another tier, and updates its table. The old blocks are
// given up only once the copy has succeeded, so a failed swap loses nothing.
template <typename To, typename From>
absl::Status Swap(const berth::Service& service, Tier<To>& to, Tier<From>& from,
                  Blocks& blocks) {
  std::vector<berth::BlockMove> moves;
  moves.reserve(blocks.size());
  for (const size_t block : blocks)
    moves.push_back({.to = to.Take(), .from = block});
  berth::CopyList list;
  list.AddBlocks(to.buffer, from.buffer, kBlockWords, moves);
  absl::Status status = service.CopyMany(std::move(list)).Get();
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (status.ok()) {
      from.free.push_back(std::exchange(blocks[i], moves[i].to));
    } else {
      to.free.push_back(moves[i].to);
    }
  }
  return status;
}

// Calls `visit(word, value)` with a value that no other word has.
template <typename Visit>
void ForEachWord(const berth::PinnedBuf<Word>& host,
                 const std::vector<Blocks>& sequences, Visit visit) {
  Word value = 0;
  for (const Blocks& blocks : sequences) {
    for (const size_t block : blocks) {
      for (Word& word : host.Slice(block * kBlockWords, kBlockWords)) {
        visit(word, ++value);
      }
    }
  }
}

absl::Status Run(const char* devices) {
  const auto service = berth::Service::Start({.devices = devices});
  if (!service.ok()) return service.status();

  constexpr size_t kSequenceWords = kSequenceBlocks * kBlockWords;
  const auto cache = service->Allocate<Word>(kResident * kSequenceWords).Get();
  if (!cache.ok()) return cache.status();
  const auto swap = service
                        ->AllocatePinned<Word>(kSequences * kSequenceWords,
                                               {.near_device = cache->device()})
                        .Get();
  if (!swap.ok()) return swap.status();

  Tier device(*cache);
  Tier host(*swap);
  std::vector<Blocks> sequences(kSequences, Blocks(kSequenceBlocks));
  for (Blocks& blocks : sequences) {
    for (size_t& block : blocks) block = host.Take();
  }
  ForEachWord(*swap, sequences, [](Word& word, Word value) { word = value; });

  // Swaps each sequence in, evicting the one that has been on the device
  // longest.
  for (size_t turn = 0; turn < kSequences + kResident; ++turn) {
    absl::Status status;
    if (turn >= kResident)
      status = Swap(*service, host, device, sequences[turn - kResident]);
    if (status.ok() && turn < kSequences)
      status = Swap(*service, device, host, sequences[turn]);
    if (!status.ok()) return status;
  }
  constexpr size_t kRequests = 2 * kSequences;

  size_t wrong = 0;
  ForEachWord(*swap, sequences,
              [&](Word word, Word value) { wrong += word != value ? 1 : 0; });
  std::cout << kRequests * kSequenceBlocks << " blocks swapped in " << kRequests
            << " requests, " << wrong << " words wrong\n";
  return wrong == 0 ? absl::OkStatus() : absl::DataLossError("bytes differ");
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status = Run(argc > 1 ? argv[1] : "auto");
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
