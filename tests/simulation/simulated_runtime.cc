#include "simulation/simulated_runtime.h"

#include <algorithm>
#include <deque>
#include <typeinfo>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"

namespace berth::simulation {
namespace {

using internal::Task;

// Draws a simulated thread's longest delay. It is drawn once per thread, so
// that one thread can be far behind the others for a whole run.
Duration DrawLag(World& world) { return world.OneIn(6) ? 1500us : 60us; }

class SimulatedWorkers final : public internal::Workers {
 public:
  SimulatedWorkers(World& world, const char* name, size_t threads)
      : world_(world), name_(name), threads_(threads) {}

  void Post(Task task) override { Add(tasks_.end(), std::move(task)); }
  void PostFirst(Task task) override { Add(tasks_.begin(), std::move(task)); }

  void Stop() override {
    world_.Require(
        world_.RunUntil([this] { return backlog() == 0; }, world_.now() + 10s),
        "a worker never ran out of tasks");
    stopped_ = true;
  }
  bool OwnsThisThread() const override {
    return running_ && world_.role() == Role::kWorker;
  }
  size_t backlog() const override { return tasks_.size() + (running_ ? 1 : 0); }

 private:
  void Add(const std::deque<Task>::iterator& place, Task task) {
    if (stopped_) return task();
    tasks_.insert(place, std::move(task));
    timer_.FireIn(world_.UpTo(lag_));
  }

  void RunOne() {
    if (tasks_.empty()) return;
    // Tasks on several threads end in any order.
    const auto next =
        tasks_.begin() +
        world_.Below(static_cast<ptrdiff_t>(std::min(threads_, tasks_.size())));
    Task task = std::move(*next);
    tasks_.erase(next);
    world_.Note(name_, tasks_.size());
    running_ = true;
    try {
      task();
    } catch (const std::exception& error) {
      world_.Fail(absl::StrCat(name_, " died of: ", error.what()));
    }
    task = nullptr;
    running_ = false;
    if (!tasks_.empty()) timer_.FireIn(world_.UpTo(lag_));
  }

  World& world_;
  const char* const name_;
  const size_t threads_;
  const Duration lag_ = DrawLag(world_);
  std::deque<Task> tasks_;
  bool running_ = false;
  bool stopped_ = false;
  World::Timer timer_{world_, Role::kWorker, [this] { RunOne(); }};
};

// Runs an actor's behaviour as CafActor does, but one message per timer turn.
class SimulatedActor {
 public:
  template <typename Behaviour, typename... Addresses>
  SimulatedActor(World& world, const char* name, int number,
                 Behaviour& behaviour, Addresses&... addresses)
      : world_(world),
        name_(name),
        number_(number),
        advance_([&behaviour](Instant now) { return behaviour.Advance(now); }),
        close_([&addresses...] { (addresses.Close(), ...); }) {
    (Connect(behaviour, addresses), ...);
  }

  void Close() {
    close_();
    closed_ = true;
  }
  bool has_mail() const { return !mailbox_.empty(); }

 private:
  template <typename Behaviour, typename Message>
  void Connect(Behaviour& behaviour, internal::ActorRef<Message>& address) {
    address.Connect([this, &behaviour](Message&& sent) {
      mailbox_.emplace_back(
          [this, &behaviour, message = std::move(sent)]() mutable {
            std::visit(
                [&](auto& one) {
                  world_.Note(name_, number_, typeid(one).name());
                  behaviour.Handle(std::move(one), burst_began_);
                },
                message);
          });
      timer_.FireIn(world_.UpTo(lag_));
    });
  }

  void TakeTurn() {
    try {
      if (has_mail()) HandleOne();
      if (has_mail() && burst_ < longest_burst_)
        return timer_.FireIn(world_.UpTo(5us));
      burst_ = 0;
      // As in CafActor, no Advance follows the last message, which is Quit.
      const Instant next = closed_ ? internal::kNever : advance_(world_.now());
      if (has_mail() || next <= world_.now()) {
        // Skips the lag for a deep mailbox, where it would add up past any
        // deadline.
        constexpr size_t kDeepQueue = 32;
        timer_.FireIn(mailbox_.size() > kDeepQueue ? Duration(1us)
                                                   : 20us + world_.UpTo(lag_));
      } else if (next != internal::kNever) {
        timer_.FireBy(next + world_.UpTo(lag_));
      }
    } catch (const std::exception& error) {
      world_.Fail(absl::StrCat(name_, " died of: ", error.what()));
    }
  }

  void HandleOne() {
    if (burst_++ == 0) burst_began_ = world_.now();
    Task delivery = std::move(mailbox_.front());
    mailbox_.pop_front();
    delivery();
  }

  World& world_;
  const char* const name_;
  const int number_;
  const std::function<Instant(Instant)> advance_;
  const std::function<void()> close_;
  const Duration lag_ = DrawLag(world_);
  const uint64_t longest_burst_ = world_.Skewed(64);
  std::deque<Task> mailbox_;
  uint64_t burst_ = 0;
  Instant burst_began_;
  bool closed_ = false;
  World::Timer timer_{world_, Role::kActor, [this] { TakeTurn(); }};
};

class SimulatedRuntime final : public internal::ActorRuntime {
 public:
  explicit SimulatedRuntime(World& world) : world_(world) {}

  Instant Now() const override { return world_.now(); }
  absl::Time WallTime() const override { return WallTimeAt(world_.now()); }

  std::unique_ptr<internal::Workers> MakeWorkers(const char* name,
                                                 size_t threads) override {
    return std::make_unique<SimulatedWorkers>(world_, name, threads);
  }
  void Await(internal::FutureCore& reply, absl::Duration timeout) override {
    world_.RunUntil([&] { return reply.ready(); },
                    internal::Later(world_.now(), timeout));
  }

  void Spawn(internal::DeviceActor& behaviour,
             internal::DeviceInbox& inbox) override {
    actors_.emplace_back(world_, "device", devices_++, behaviour,
                         inbox.device_actor, inbox.pool_actor);
  }
  void Spawn(internal::HostActor& behaviour,
             internal::DeviceInbox& inbox) override {
    actors_.emplace_back(world_, "pinned pool", 0, behaviour, inbox.pool_actor);
  }
  void Spawn(internal::PlacementActor& behaviour,
             internal::PlacementHandle& handle) override {
    actors_.emplace_back(world_, "placement", placements_++, behaviour,
                         handle.actor);
  }
  void Spawn(internal::SpillActor& behaviour,
             internal::SpillHandle& handle) override {
    actors_.emplace_back(world_, "spilling", 0, behaviour, handle.actor);
  }
  void Spawn(internal::Supervisor& behaviour,
             internal::SupervisorHandle& handle) override {
    actors_.emplace_back(world_, "supervisor", 0, behaviour, handle.actor);
  }

  void Close() override {
    for (SimulatedActor& actor : actors_) actor.Close();
    world_.RunUntil(
        [this] {
          return std::none_of(actors_.begin(), actors_.end(),
                              std::mem_fn(&SimulatedActor::has_mail));
        },
        internal::kNever);
    actors_.clear();
  }

 private:
  World& world_;
  std::deque<SimulatedActor> actors_;
  int devices_ = 0;
  int placements_ = 0;
};

}  // namespace

std::unique_ptr<internal::ActorRuntime> MakeActorRuntime(World& world) {
  return std::make_unique<SimulatedRuntime>(world);
}

}  // namespace berth::simulation
