#ifndef BERTH_TESTS_SIMULATION_FREE_MEMORY_MODEL_H_
#define BERTH_TESTS_SIMULATION_FREE_MEMORY_MODEL_H_

#include <array>
#include <bitset>
#include <cstdint>

#include "simulation/machine.h"

namespace berth::simulation {

// A pool's number is its device's index, or kPinnedPool.
inline constexpr int kPinnedPool = 4;
using Pools = std::bitset<kPinnedPool + 1>;

inline Pools Only(int pool) { return Pools().set(pool); }

// Tracks when memory is surely free, so that refusing it would be a bug. Each
// buffer counts at its worst-case size, from its request until its handle is
// dropped, in every pool where it may be placed.
class FreeMemoryModel {
 public:
  // The time at which a request was sent, and the bytes released until then.
  struct Mark {
    Instant time;
    std::array<uint64_t, kPinnedPool + 1> released;
  };

  explicit FreeMemoryModel(Machine& machine) : machine_(machine) {}

  void Take(Pools pools, uint64_t bytes);
  void Release(Pools pools, uint64_t bytes);

  // Call these around application work that can keep dropped buffers in use.
  // Meanwhile, and for `lingering` afterwards, no memory is surely free.
  void BeginHold() { ++holds_; }
  void EndHold(Duration lingering = {});

  void NoteDrain(int device) { open_since_[device] = internal::kNever; }
  void NoteResume(int device) { open_since_[device] = machine_.world().now(); }

  Mark mark() const { return {machine_.world().now(), released_}; }
  // Whether one of `pools` has had room for `bytes` at all times since `mark`.
  // The caller has passed those bytes to Take, and not yet to Release.
  bool HadRoom(const Mark& mark, Pools pools, uint64_t bytes) const;

 private:
  uint64_t Cost(int pool, uint64_t bytes) const;

  Machine& machine_;
  // Running totals of bytes for each pool. Neither ever falls.
  std::array<uint64_t, kPinnedPool + 1> taken_ = {};
  std::array<uint64_t, kPinnedPool + 1> released_ = {};
  std::array<Instant, kPinnedPool + 1> open_since_ = {};
  int holds_ = 0;
  Instant held_until_;
};

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_FREE_MEMORY_MODEL_H_
