#ifndef BERTH_MEMORY_SPILL_SPILL_TABLE_H_
#define BERTH_MEMORY_SPILL_SPILL_TABLE_H_

#include <atomic>
#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/extent.h"

namespace berth::internal {

// Records where each page of a service's spillable buffers is, and chooses the
// pages to spill: lowest priority first, and then least recently used. It
// moves nothing itself. A Start function marks pages as moving and returns a
// Move, which the caller runs and then passes to EndMove.
//
// Neighbouring pages in the same state are stored as one run, so the cost of a
// call does not grow with a buffer's size. An Extent is a range of device
// addresses, and must be whole pages. Not thread-safe; has no clock or thread.
class SpillTable {
 public:
  enum class Place : uint8_t {
    kResident,
    kAbsent,
    kMovingIn,
    kMovingOut,
    // Absent, while the host copy is being created or pinned.
    kMovingOnHost,
  };

  // Where the page's current bytes are, besides the device.
  enum class Backing : uint8_t {
    // Nowhere: the page is dirty.
    kNone,
    kHost,
    kFile,
    kZeros,
  };

  // The host memory that a page has. A dirty page keeps its host memory, for
  // its next spill, until another page needs the room.
  enum class HostMemory : uint8_t { kNone, kPageable, kPinned };

  // Who keeps a page resident, or is bringing it in.
  enum class Holder : uint8_t {
    kResidency,
    kLaunch,
    // One of Berth's own copies or allocations, which will soon end.
    kInternal,
  };

  struct PageState {
    bool operator==(const PageState&) const = default;

    Place place = Place::kResident;
    Backing backing = Backing::kNone;
    HostMemory host = HostMemory::kNone;
    // The holds of every Holder, of all but kInternal, and of kResidency.
    uint32_t holds = 0;
    uint32_t application_holds = 0;
    uint32_t residencies = 0;
    // The holds that were granted ahead of a waiting request.
    uint32_t overtaking_holds = 0;
    // The copies that are accessing the page, wherever it is.
    uint32_t copies = 0;
    // When the page was last used, in calls to this table. 0 unless it is
    // resident and not held.
    uint64_t used_at = 0;
  };

  // The bytes of the pages that are in certain states.
  struct Totals {
    uint64_t resident = 0;
    // Resident or moving in or out, and so taking device memory.
    uint64_t mapped = 0;
    // The pages that will be resident once every hold has its pages.
    uint64_t wanted = 0;
    // The pages for which the PageState counts of the same order are not zero.
    uint64_t held = 0;
    uint64_t held_by_application = 0;
    uint64_t held_by_residencies = 0;
    uint64_t held_by_overtaking = 0;
    // As in DeviceLoad.
    uint64_t spillable = 0;
    uint64_t spilled = 0;
    // Resident pages that can be spilled without host memory.
    uint64_t reloadable = 0;
    // The spillable pages that are not reloadable.
    uint64_t spillable_to_host = 0;
    // Host memory, and the part of it that belongs to pages that are not
    // wanted.
    uint64_t host = 0;
    uint64_t host_needed = 0;
  };

  class Buffer;

  struct Move {
    enum class Kind : uint8_t {
      kIn,
      kOut,
      // Like kOut, but the bytes are not kept.
      kDiscard,
      // Gives absent pages a host copy, so that they can be written there.
      kToHost,
      kPinHost,
      kFreeHost,
    };

    Kind kind;
    Buffer* buffer;
    Extent pages;
    // The pages' state before the move.
    Backing backing;
    HostMemory host;
  };
  // Run the moves of one buffer's host memory in the order of this list.
  using Moves = std::vector<Move>;

 private:
  using Unlinked = boost::intrusive::link_mode<boost::intrusive::auto_unlink>;
  using SetHook = boost::intrusive::set_member_hook<Unlinked>;
  using ListHook = boost::intrusive::list_member_hook<Unlinked>;

  struct Run {
    Run(Buffer& owner, Extent its_pages, const PageState& its_state)
        : buffer(owner), pages(its_pages), state(its_state) {}

    Buffer& buffer;
    Extent pages;
    PageState state;
    // For the Device members of the same names.
    SetHook victims;
    SetHook victims_at_cap;
    ListHook in_use;
    ListHook host_copies;
  };

 public:
  // A buffer's entry. Set the public members before Add.
  class Buffer {
   public:
    int device = 0;
    Extent pages;
    uint64_t page_bytes = 0;
    int priority = 0;
    // Whether the device copies faster from pinned memory, and can get some.
    bool may_pin_host = false;

   private:
    friend class SpillTable;

    // Keyed by the address at which each run ends.
    std::map<uintptr_t, Run> runs_;
    uint64_t number_ = 0;
    size_t moves_ = 0;
    bool removed_ = false;
  };

  // The published part of a device's Totals, which any thread may read.
  struct Load {
    std::atomic<uint64_t> spillable_bytes = 0;
    std::atomic<uint64_t> spilled_bytes = 0;
  };

  SpillTable(int devices, uint64_t max_host_bytes)
      : max_host_bytes_(max_host_bytes), devices_(devices) {}

  // The new buffer's pages are dirty if `resident`, and otherwise zeros.
  void Add(Buffer& buffer, bool resident);
  // Returns false if the buffer has unfinished moves. Call Remove again once
  // EndMove has returned true.
  bool Remove(Buffer& buffer);

  const Totals& totals(int device) const { return devices_[device].totals; }
  const Load& load(int device) const { return devices_[device].load; }
  // Adds the state of `pages` to `sum`.
  static void AddTotals(const Buffer& buffer, Extent pages, Totals& sum);
  // Calls `visit` for each run that overlaps `pages`, with the overlap, until
  // it returns false.
  static void Visit(const Buffer& buffer, Extent pages,
                    absl::FunctionRef<bool(Extent, const PageState&)> visit);
  // The run that has the byte at `address`.
  static std::pair<Extent, PageState> RunAt(const Buffer& buffer,
                                            uintptr_t address) {
    const Run& run = buffer.runs_.upper_bound(address)->second;
    return {run.pages, run.state};
  }
  // Calls `visit` for up to `most` runs that the application holds.
  void VisitHeld(int device, size_t most,
                 absl::FunctionRef<void(const Buffer&, uint64_t)> visit) const;

  uint64_t max_host_bytes() const { return max_host_bytes_; }
  // Totals::host and host_needed, over all devices.
  uint64_t host_bytes() const { return host_bytes_; }
  uint64_t host_needed_bytes() const { return host_needed_bytes_; }

  // Adds or, if `change` is -1, removes a hold.
  void Hold(Buffer& buffer, Extent pages, Holder holder, bool overtaking,
            int change);
  // Likewise for a copy. The pages must not be moving when a copy is added.
  void CountCopy(Buffer& buffer, Extent pages, int change);
  // Marks resident pages as dirty.
  void MarkWritten(Buffer& buffer, Extent pages);
  // Marks the pages of a new buffer as copies of a file, unless they have been
  // spilled to the host already.
  void MarkInFile(Buffer& buffer);

  // Each Start function starts at most one move of at most `max_bytes`, or one
  // page if that is more, and returns its size. It may add kFreeHost moves
  // before that move.

  // Spills the device's next victim. At the cap on host memory, that is the
  // first page that needs none.
  uint64_t StartEviction(int device, uint64_t max_bytes, Moves& moves);
  // Spills or discards resident pages of `pages` that are not held. Absent
  // pages are discarded with no move.
  uint64_t StartSpill(Buffer& buffer, Extent pages, uint64_t max_bytes,
                      Moves& moves);
  uint64_t StartDiscard(Buffer& buffer, Extent pages, uint64_t max_bytes,
                        Moves& moves);
  // Brings in the first absent pages of `pages`.
  uint64_t StartMoveIn(Buffer& buffer, Extent pages, uint64_t max_bytes,
                       Moves& moves);
  // `pages` must be absent, in one run, and have no host memory.
  uint64_t StartMoveToHost(Buffer& buffer, Extent pages, uint64_t max_bytes,
                           Moves& moves);
  uint64_t StartPinning(int device, uint64_t max_bytes, Moves& moves);

  // A move must wait until the copies that began before it have ended.
  static bool CanRun(const Move& move);
  // A failed move leaves its pages as they were. Returns whether this was the
  // last move of a buffer that is to be removed.
  bool EndMove(const Move& move, bool succeeded, Moves& moves);

 private:
  struct SpillsEarlier {
    static auto Key(const Run& run) {
      return std::tuple(run.buffer.priority, run.state.used_at,
                        run.buffer.number_, run.pages.begin);
    }
    bool operator()(const Run& a, const Run& b) const {
      return Key(a) < Key(b);
    }
  };
  template <SetHook Run::*kHook>
  using RunSet =
      boost::intrusive::set<Run,
                            boost::intrusive::member_hook<Run, SetHook, kHook>,
                            boost::intrusive::compare<SpillsEarlier>,
                            boost::intrusive::constant_time_size<false>>;
  template <ListHook Run::*kHook>
  using RunList = boost::intrusive::list<
      Run, boost::intrusive::member_hook<Run, ListHook, kHook>,
      boost::intrusive::constant_time_size<false>>;

  struct Device {
    Totals totals;
    // The resident runs with no hold, and those that need no more host memory.
    RunSet<&Run::victims> victims;
    RunSet<&Run::victims_at_cap> victims_at_cap;
    // The runs that the application holds.
    RunList<&Run::in_use> in_use;
    // The absent runs whose host memory is still to be pinned.
    RunList<&Run::host_copies> unpinned;
    alignas(64) Load load;
  };

  using Runs = std::map<uintptr_t, Run>;

  // Applies `change(PageState&)` to each page of `pages`.
  template <typename Change>
  void Update(Buffer& buffer, Extent pages, Change change);
  // Makes a run end at `address`, and returns the run after that one.
  Runs::iterator Split(Buffer& buffer, uintptr_t address);
  // A run is in the totals, sets and lists only between Link and Unlink.
  void Link(Run& run);
  void Unlink(Run& run);
  void Publish(int device);

  // The first run of `pages` whose state `matches`, cut to `max_bytes`.
  static std::optional<Extent> Find(
      const Buffer& buffer, Extent pages, uint64_t max_bytes,
      absl::FunctionRef<bool(const PageState&)> matches);
  // Returns how many of the `bytes` fit under the cap, in whole pages, after
  // taking host memory from resident pages if that is necessary.
  uint64_t FindHostRoom(uint64_t bytes, uint64_t page_bytes, Moves& moves);
  uint64_t StartMoveOut(Buffer& buffer, Extent pages, Moves& moves);
  // `pages` must be in one run.
  uint64_t Start(Move::Kind kind, Buffer& buffer, Extent pages, Moves& moves);

  const uint64_t max_host_bytes_;
  // A deque, because a Device cannot be moved.
  std::deque<Device> devices_;
  // The resident runs that have host memory, the dirty ones first.
  RunList<&Run::host_copies> spare_host_;
  uint64_t host_bytes_ = 0;
  uint64_t host_needed_bytes_ = 0;
  uint64_t last_use_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_MEMORY_SPILL_SPILL_TABLE_H_
