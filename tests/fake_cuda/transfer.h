// Turns the addresses in one operation into memory that the CPU can touch, at
// the moment when the operation runs.

#ifndef BERTH_TESTS_FAKE_CUDA_TRANSFER_H_
#define BERTH_TESTS_FAKE_CUDA_TRANSFER_H_

#include <cuda.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "fake_cuda/address_space.h"

namespace fake_cuda::internal {

// What does the touching. Each may reach different memory.
enum class Engine { kCopy, kBatch, kKernel };
enum class Access { kRead, kWrite };

struct Endpoint {
  uint64_t address;
  // The GPU whose rights apply.
  int gpu;
  // Plain host memory, to be used as it is.
  bool pageable = false;
};

// The part of a range that lies in one region, which is null if it is pageable.
struct Span {
  uint64_t shadow;
  uint64_t bytes;
  std::shared_ptr<Region> region;
};

// Nothing if some byte is out of reach. A shadow address equals the original
// modulo kPageBytes.
std::optional<std::vector<Span>> Translate(const State& state, Engine engine,
                                           const Endpoint& start,
                                           uint64_t bytes, Access access);

// Keeps the regions that an operation touches alive while it runs without the
// lock. Every member needs the lock, the destructor too.
class Transfer {
 public:
  // Between shadow addresses.
  struct Move {
    uint64_t to;
    uint64_t from;
    uint64_t bytes;
  };

  Transfer(State& state, int gpu, Engine engine)
      : state_(state), gpu_(gpu), engine_(engine) {}
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer();

  // As Translate.
  std::optional<std::vector<Span>> Use(const Endpoint& start, uint64_t bytes,
                                       Access access);
  // Appends the moves that make up a copy, or gives ILLEGAL_ADDRESS.
  CUresult Plan(const Endpoint& to, const Endpoint& from, uint64_t bytes,
                std::vector<Move>& moves);
  // ILLEGAL_ADDRESS if a region has been taken away since it was first used.
  CUresult Outcome() const;

 private:
  bool IsOverPeerLink(const Span& span) const;
  bool IsDropped(const Span& to, const Span& from) const;

  State& state_;
  int gpu_;
  Engine engine_;
  std::set<std::shared_ptr<Region>> regions_;
};

}  // namespace fake_cuda::internal

#endif  // BERTH_TESTS_FAKE_CUDA_TRANSFER_H_
