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
// The message of every injected failure contains this word.
inline constexpr char kInjected[] = "injected";

class Machine;

// A simulated stream. Work items run in order after random delays, and the
// pieces of one item run in random order.
class StreamModel {
 public:
  struct Work {
    // The ranges to copy. A piece whose `to` equals `from` is zeroed instead.
    std::vector<backend::Piece> pieces = {};
    Duration longest = 200us;
    // Called with true once the work has run, or false if its processor failed.
    std::function<void(bool)> ended = nullptr;
    // If set, the work does not finish until this returns true.
    std::function<bool()> may_end = nullptr;
  };

  StreamModel(Machine& machine, int ordinal);

  static StreamModel& Of(void* handle) {
    return *static_cast<StreamModel*>(handle);
  }
  StreamView view() { return {this, kBackendName}; }
  int ordinal() const { return ordinal_; }

  void Push(Work work);
  // Runs all queued work now.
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

// The simulated hardware of one seed, and the failures injected into it.
class Machine {
 public:
  // What can be injected into a driver call.
  enum class Trouble : uint8_t {
    kRefusal,
    kNoMemory,
    kException,
    // The processor fails for good.
    kFault,
    // The processor's streams make no progress for a while.
    kStall,
    // The call does not return for a while.
    kBlock,
    // Another process takes the processor's memory for a while.
    kSqueeze,
  };

  // How the back-end interface allows a driver call to behave.
  enum class Call : uint8_t {
    kQuick,
    // The call may block, so no actor may make it.
    kSlow,
    // The call polls for progress. Its failure means that no work is running.
    kPoll,
  };

  struct Layout {
    uint64_t page_bytes;
    uint64_t device_bytes;
    int processors;
    // The processor that each device is on.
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

  StreamModel& AddStream(int ordinal) {
    return streams_.emplace_back(*this, ordinal);
  }
  // The ranges that the clients have a Residency for, which must stay mapped.
  std::vector<Bytes>& resident_ranges() { return resident_ranges_; }
  // How long a batch of copies may take. In some seeds that is far longer than
  // the threads' delays, so that memory which is given up too early is reused
  // or unmapped while the batch is still queued.
  Duration longest_copy() const { return longest_copy_; }
  bool IsInUse(std::span<const std::byte> range) const;
  bool idle() const;

  // Called at the start of each driver call, to inject a failure, an exception
  // or a delay. `name` must be a literal. `ordinal` is negative for a call that
  // belongs to no processor.
  absl::Status Enter(const char* name, int ordinal, Call call);
  // From now on one driver call in `odds` has trouble injected, or none if 0.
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
  // How many stalls and blocked calls have been injected.
  int64_t stalls_and_blocks() const {
    return TimesMet(Trouble::kStall) + TimesMet(Trouble::kBlock);
  }
  bool HasStalledOrBlocked() const { return stalls_and_blocks() != 0; }

 private:
  struct Condition {
    bool failed = false;
    Instant stalled_until = {};
    Instant squeezed_until = {};
    uint64_t squeezed_to_bytes = 0;
  };

  absl::Status Inject(Trouble trouble, int ordinal, Call call);
  void Kill(int ordinal);

  World& world_;
  const Layout layout_;
  AddressSpace memory_{world_};
  const Duration longest_copy_ = world_.OneIn(4) ? 2000us : 200us;
  std::vector<Bytes> resident_ranges_;
  std::vector<Condition> processors_;
  std::deque<StreamModel> streams_;
  // The kinds of trouble that this seed may inject.
  std::vector<Trouble> troubles_;
  int odds_ = 0;
  std::vector<Trouble> met_;
};

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_MACHINE_H_
