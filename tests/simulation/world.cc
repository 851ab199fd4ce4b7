#include "simulation/world.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/str_format.h"

namespace berth::simulation {

void World::Timer::FireBy(Instant when) {
  if (when >= due_) return;
  if (due_ == internal::kNever) world_.armed_.push_back(this);
  due_ = std::max(when, world_.now());
}

bool World::RunUntil(absl::FunctionRef<bool()> done, Instant limit) {
  while (!done()) {
    Timer* next = nullptr;
    for (Timer* timer : armed_) {
      if (timer->in_turn_ || (workers_held_ && timer->role_ == Role::kWorker))
        continue;
      if (next == nullptr || timer->due_ < next->due_) next = timer;
    }
    if (next == nullptr || next->due_ > limit) {
      now_ = std::max(now_, limit);
      return false;
    }
    std::erase(armed_, next);
    now_ = std::max(now_, std::exchange(next->due_, internal::kNever));
    const Role outer = std::exchange(role_, next->role_);
    next->in_turn_ = true;
    next->turn_();
    next->in_turn_ = false;
    role_ = Role::kApplication;
    if (observer_) observer_();
    role_ = outer;
  }
  return true;
}

void World::Sleep(Duration time) { Pass(time, /*hold_workers=*/false); }

void World::Pause(Duration time) { Pass(time, role_ == Role::kActor); }

void World::Pass(Duration time, bool hold_workers) {
  const bool outer = std::exchange(workers_held_, hold_workers);
  RunUntil([] { return false; }, now_ + time);
  workers_held_ = outer;
}

void World::Note(absl::string_view what, uint64_t number,
                 absl::string_view remark) {
  const auto mix = [this](uint64_t value) {
    constexpr uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;
    hash_ = (hash_ ^ hash_ >> 29 ^ value) * kOddMultiplier;
  };
  mix(now_.time_since_epoch().count());
  for (const char letter : what) mix(letter);
  mix(number);
  if (verbose_)
    absl::PrintF("%11.4f ms  %s %d %s\n", milliseconds(), what, number, remark);
}

void World::Fail(absl::string_view what) const {
  std::fflush(stdout);
  absl::FPrintF(stderr, "seed %d failed at %.4f ms: %s\n", seed_,
                milliseconds(), what);
  std::_Exit(EXIT_FAILURE);
}

double World::milliseconds() const {
  return std::chrono::duration<double, std::milli>(now_ - kStartTime).count();
}

}  // namespace berth::simulation
