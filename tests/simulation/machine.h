#ifndef BERTH_TESTS_SIMULATION_MACHINE_H_
#define BERTH_TESTS_SIMULATION_MACHINE_H_

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "berth/backend/copy_queue.h"
#include "berth/stream_view.h"
#include "simulation/address_space.h"
#include "simulation/world.h"

namespace berth::simulation {

inline constexpr char kBackendName[] = "simulated";
// In the text of each failure that the simulation brings about.
inline constexpr char kInjected[] = "injected";

class Machine;

// A stream of a processor. Its work runs in order and late, and the pieces of
// each in any order.
class Pipeline {
 public:
  struct Work {
    // One that is its own source is zeroed.
    std::vector<backend::Piece> pieces = {};
    Duration longest = 200us;
    // Told whether it ran, or its processor failed first.
    std::function<void(bool)> ended = nullptr;
    // If set, the work goes on until this is true.
    std::function<bool()> may_end = nullptr;
  };

  Pipeline(Machine& machine, int ordinal);

  static Pipeline& Of(void* handle) { return *static_cast<Pipeline*>(handle); }
  StreamView view() { return {this, kBackendName}; }
  int ordinal() const { return ordinal_; }

  void Push(Work work);
  // Runs all that is queued, at once.
  void Finish();
  void Discard();

  uint64_t pushed() const { return pushed_; }
  uint64_t finished() const { return pushed_ - queued_.size(); }
  bool idle() const { return queued_.empty(); }
  bool Touches(std::span<const std::byte> range) const;

 private:
  void TakeTurn();
  void RunOldest();

  Machine& machine_;
  const int ordinal_;
  std::deque<Work> queued_;
  uint64_t pushed_ = 0;
  World::Timer timer_;
};

// The hardware of one seed, and all that goes wrong with it.
class Machine {
 public:
  enum class Trouble : uint8_t {
    kRefusal,
    kNoMemory,
    kException,
    // The processor fails for good.
    kFault,
    // Its work stands still for a while.
    kStall,
    // The call does not return for a while.
    kBlock,
    // Another process takes its memory for a while.
    kSqueeze,
  };

  // What a driver call may do, by the back-end interface.
  enum class Call : uint8_t {
    kQuick,
    // So no actor may make it.
    kSlow,
    // It asks how work is doing. A failure means that none is running.
    kPoll,
  };

  struct Layout {
    uint64_t page_bytes;
    uint64_t device_bytes;
    int processors;
    // Of each device.
    std::vector<int> ordinals;
    bool links;
    bool virtual_memory;
    bool pinned_virtual_memory;
    bool copy_kernel;
  };

  explicit Machine(World& world);

  World& world() const { return world_; }
  AddressSpace& memory() { return memory_; }
  const Layout& layout() const { return layout_; }
  int devices() const { return static_cast<int>(layout_.ordinals.size()); }
  uint64_t physical_bytes() const { return 8 * layout_.device_bytes; }
  uint64_t FreeBytes(int ordinal) const;

  Pipeline& AddPipeline(int ordinal) {
    return pipelines_.emplace_back(*this, ordinal);
  }
  bool IsInUse(std::span<const std::byte> range) const;
  bool idle() const;

  // Begins each driver call, which `name` is a literal for. It can fail, throw
  // or block. `ordinal` is negative for a call on no processor.
  absl::Status Enter(const char* name, int ordinal, Call call);
  // One call in `odds` meets trouble from now on, or none if that is 0.
  void set_odds(int odds) { odds_ = odds; }

  bool failed(int ordinal) const { return processors_[ordinal].failed; }
  Instant stalled_until(int ordinal) const {
    return processors_[ordinal].stalled_until;
  }
  int64_t TimesMet(Trouble trouble) const {
    return std::count(met_.begin(), met_.end(), trouble);
  }
  bool HasMet(Trouble trouble) const { return TimesMet(trouble) != 0; }
  bool HasMetAny() const { return !met_.empty(); }
  // How often something has stood still.
  int64_t stands() const {
    return TimesMet(Trouble::kStall) + TimesMet(Trouble::kBlock);
  }
  bool HasStood() const { return stands() != 0; }

 private:
  struct Condition {
    bool failed = false;
    Instant stalled_until = {};
    Instant squeezed_until = {};
    uint64_t squeezed_to_bytes = 0;
  };

  absl::Status Inflict(Trouble trouble, int ordinal, Call call);
  void Kill(int ordinal);

  World& world_;
  const Layout layout_;
  AddressSpace memory_{world_};
  std::vector<Condition> processors_;
  std::deque<Pipeline> pipelines_;
  // The kinds that this seed has.
  std::vector<Trouble> troubles_;
  int odds_ = 0;
  std::vector<Trouble> met_;
};

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_MACHINE_H_
