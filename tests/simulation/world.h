#ifndef BERTH_TESTS_SIMULATION_WORLD_H_
#define BERTH_TESTS_SIMULATION_WORLD_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "core/clock.h"
#include "workload/split_mix.h"

namespace berth::simulation {

using internal::Instant;
using Duration = internal::Clock::duration;
using std::chrono_literals::operator""us;
using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;

// How often each event happened. The keys are string literals.
using Counts = std::map<absl::string_view, uint64_t>;

// The kind of thread that the running code would be on.
enum class Role : uint8_t { kApplication, kActor, kWorker };

// One seed's virtual clock, random generator and trace. All simulated threads
// are timers, which the world runs one turn at a time.
class World {
 public:
  // Calls `turn` at a virtual time. The world must outlive the timer.
  class Timer {
   public:
    Timer(World& world, Role role, std::function<void()> turn)
        : world_(world), role_(role), turn_(std::move(turn)) {}
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer() { std::erase(world_.armed_, this); }

    // Schedules a turn no later than `when`. A timer's turns never nest.
    void FireBy(Instant when);
    void FireIn(Duration delay) { FireBy(world_.now() + delay); }

   private:
    friend class World;

    World& world_;
    const Role role_;
    const std::function<void()> turn_;
    Instant due_ = internal::kNever;
    bool in_turn_ = false;
  };

  // `counts` must outlive the world. If `verbose`, the trace is printed.
  World(uint64_t seed, Counts& counts, bool verbose)
      : seed_(seed), counts_(counts), verbose_(verbose) {}

  Instant now() const { return now_; }
  Role role() const { return role_; }

  // Runs timers until `done`, or until none is due by `limit`, and returns
  // done(). A simulated thread blocks by calling this inside its turn.
  bool RunUntil(absl::FunctionRef<bool()> done, Instant limit);
  void Sleep(Duration time);
  // Sleep, for a short driver call. Workers get no turn while an actor pauses:
  // a worker that waited for the actor would be above it on the real stack, and
  // deadlock.
  void Pause(Duration time);
  bool quiet() const { return armed_.empty(); }

  // `observer` is called after each turn.
  void set_observer(std::function<void()> observer) {
    observer_ = std::move(observer);
  }

  uint64_t Bits() { return workload::SplitMix(seed_, draws_++); }
  template <typename T>
  T Below(T bound) {
    return static_cast<T>(Bits() % static_cast<uint64_t>(bound));
  }
  bool OneIn(int odds) { return Below(odds) == 0; }
  // Draws from 1 to `most`, skewed towards small values.
  uint64_t Skewed(uint64_t most) {
    return 1 + Below(((most - 1) >> Below(6)) + 1);
  }
  Duration UpTo(Duration most) { return Duration(Skewed(most.count())); }

  // Adds a line to the trace. `remark` is printed but is not in the hash.
  void Note(absl::string_view what, uint64_t number,
            absl::string_view remark = "");
  // Like Note, and also counts the event. `what` must be a string literal.
  void Count(absl::string_view what, uint64_t number = 0) {
    ++counts_[what];
    Note(what, number);
  }
  uint64_t hash() const { return hash_; }

  // Prints the seed and ends the process, because a service that has failed a
  // check cannot be trusted to shut down.
  [[noreturn]] void Fail(absl::string_view what) const;
  void Require(bool holds, absl::string_view otherwise) const {
    if (!holds) Fail(otherwise);
  }

 private:
  static constexpr Instant kStartTime = Instant(1000s);

  void Pass(Duration time, bool hold_workers);
  double milliseconds() const;

  const uint64_t seed_;
  uint64_t draws_ = 0;
  Counts& counts_;
  const bool verbose_;
  uint64_t hash_ = 0;
  Instant now_ = kStartTime;
  Role role_ = Role::kApplication;
  bool workers_held_ = false;
  std::vector<Timer*> armed_;
  std::function<void()> observer_;
};

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_WORLD_H_
