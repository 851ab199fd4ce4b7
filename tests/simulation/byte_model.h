#ifndef BERTH_TESTS_SIMULATION_BYTE_MODEL_H_
#define BERTH_TESTS_SIMULATION_BYTE_MODEL_H_

#include <cstddef>
#include <optional>
#include <vector>

#include "simulation/address_space.h"
#include "simulation/world.h"

namespace berth::simulation {

// What each buffer would hold if requests ran one at a time, in call order.
// Which requests fail is known only later, so the model logs the writes and
// observed bytes, and Verify replays the log at the end.
class ByteModel {
 public:
  // A byte that may have any value. Client data never has the top bit set.
  static constexpr std::byte kUnspecified{0xff};

  struct Range {
    size_t buffer;
    size_t offset;
    size_t bytes;
  };

  struct Move {
    Range to;
    // If unset, `to` is filled with `value`.
    std::optional<Range> from = std::nullopt;
    std::byte value = {};
  };

  explicit ByteModel(World& world) : world_(world) {}

  // Each returns the number of the buffer or write that it adds.
  size_t AddBuffer(Bytes contents);
  size_t AddWrite(std::vector<Move> moves);

  // Until a write is noted as a success, its destinations are unspecified.
  void NoteSuccess(size_t write) { writes_[write].succeeded = true; }
  // Notes that a write was refused at the call, and so must change nothing.
  void NoteRefusal(size_t write) { writes_[write].moves.clear(); }

  // Records the bytes of `memory` that a successful write wrote, except for
  // ranges that a later write may have changed.
  // `memory` may have kUnspecified for bytes that could not be read.
  void Observe(size_t write, size_t buffer, Bytes memory);
  // Records all of a buffer, once nothing more can write to it.
  void ObserveLast(size_t buffer, Bytes memory);

  // Fails the run if any recorded byte differs from the model's.
  void Verify();

 private:
  struct Observation {
    Range range;
    std::vector<std::byte> seen;
  };

  struct Write {
    std::vector<Move> moves;
    bool succeeded = false;
    std::vector<Observation> observations = {};
  };

  bool IsWrittenAfter(size_t write, const Range& range) const;
  std::byte* At(const Range& range) {
    return buffers_[range.buffer].data() + range.offset;
  }
  void Compare(const Observation& observation, size_t write);

  World& world_;
  std::vector<std::vector<std::byte>> buffers_;
  std::vector<Write> writes_;
};

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_BYTE_MODEL_H_
