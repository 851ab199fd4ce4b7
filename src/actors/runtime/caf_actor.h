// Runs Berth's actors on the C++ Actor Framework (CAF). Tested with CAF 0.17.

#ifndef BERTH_ACTORS_RUNTIME_CAF_ACTOR_H_
#define BERTH_ACTORS_RUNTIME_CAF_ACTOR_H_

#include <algorithm>
#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/detail/private_thread.hpp>
#include <caf/typed_actor.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <chrono>
#include <cstddef>
#include <exception>
#include <memory>
#include <system_error>
#include <type_traits>
#include <utility>

#include "core/clock.h"
#include "core/spin.h"
#include "core/worker_pool.h"
#include "messages/device_messages.h"
#include "messages/placement_messages.h"
#include "messages/spill_messages.h"
#include "messages/supervisor_messages.h"

namespace berth::internal::message {

// Messages that CafActor handles itself, without calling the behaviour.
struct Alarm {
  Instant set_for;
};
struct Quit {};

}  // namespace berth::internal::message

// No message leaves the process, so none needs to be serialisable.
#define BERTH_LOCAL_MESSAGE(name) \
  CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::internal::message::name)
BERTH_LOCAL_MESSAGE(Abandon)
BERTH_LOCAL_MESSAGE(Alarm)
BERTH_LOCAL_MESSAGE(Allocate)
BERTH_LOCAL_MESSAGE(AwaitPage)
BERTH_LOCAL_MESSAGE(AwaitQueued)
BERTH_LOCAL_MESSAGE(CancelCopy)
BERTH_LOCAL_MESSAGE(CheckStreams)
BERTH_LOCAL_MESSAGE(Choose)
BERTH_LOCAL_MESSAGE(Copy)
BERTH_LOCAL_MESSAGE(Drain)
BERTH_LOCAL_MESSAGE(EmptyCache)
BERTH_LOCAL_MESSAGE(EndWaits)
BERTH_LOCAL_MESSAGE(Explain)
BERTH_LOCAL_MESSAGE(Failed)
BERTH_LOCAL_MESSAGE(Free)
BERTH_LOCAL_MESSAGE(GetLoad)
BERTH_LOCAL_MESSAGE(GetMemoryStats)
BERTH_LOCAL_MESSAGE(GetSnapshot)
BERTH_LOCAL_MESSAGE(KeepUntil)
BERTH_LOCAL_MESSAGE(OpSignal)
BERTH_LOCAL_MESSAGE(MemberAnswered)
BERTH_LOCAL_MESSAGE(MoveEnded)
BERTH_LOCAL_MESSAGE(Place)
BERTH_LOCAL_MESSAGE(Probe)
BERTH_LOCAL_MESSAGE(Quit)
BERTH_LOCAL_MESSAGE(Refused)
BERTH_LOCAL_MESSAGE(Forward)
BERTH_LOCAL_MESSAGE(Resample)
BERTH_LOCAL_MESSAGE(ResetStats)
BERTH_LOCAL_MESSAGE(RunPageJob)
BERTH_LOCAL_MESSAGE(SpillPages)
BERTH_LOCAL_MESSAGE(StopBy)
BERTH_LOCAL_MESSAGE(Synchronize)
BERTH_LOCAL_MESSAGE(TakeHold)
BERTH_LOCAL_MESSAGE(Wake)
BERTH_LOCAL_MESSAGE(Withdraw)
BERTH_LOCAL_MESSAGE(WithdrawHold)
BERTH_LOCAL_MESSAGE(WithdrawSpill)
#undef BERTH_LOCAL_MESSAGE

namespace berth::internal {

// An actor's CAF type. Replies go through futures, since CAF could drop them.
template <typename... Messages>
using Interface = caf::typed_actor<caf::reacts_to<Messages>...,
                                   caf::reacts_to<message::Alarm>,
                                   caf::reacts_to<message::Quit>>;

// A CAF actor that forwards `Messages` to Behaviour::Handle, and calls
// Behaviour::Advance after each burst of messages and at the time that the last
// Advance returned.
template <typename Behaviour, typename... Messages>
class CafActor final : public Interface<Messages...>::base {
 public:
  using Handle = Interface<Messages...>;

  // `running` counts this actor until it has handled its last message, so that
  // shutdown can wait for it. `ring` is null except for a device's actor.
  CafActor(caf::actor_config& config, Behaviour* behaviour, DeviceRing* ring,
           const char* thread_name, std::shared_ptr<AdmissionLimiter> running)
      : Handle::base(config),
        behaviour_(*behaviour),
        ring_(ring),
        thread_name_(thread_name),
        running_(std::move(running)),
        permit_(running_->Enter()) {}

  // CAF counts a detached actor's thread, and takes a reference, before it
  // starts the thread. Undo both if that fails, or ~actor_system hangs.
  void launch(caf::execution_unit* unit, bool lazy, bool hide) override {
    try {
      Handle::base::launch(unit, lazy, hide);
    } catch (const std::system_error&) {
      delete std::exchange(this->private_thread_, nullptr);
      this->unsetf(caf::abstract_actor::is_detached_flag);
      this->system().dec_detached_threads();
      caf::intrusive_ptr_release(this->ctrl());
      throw;
    }
  }

  typename Handle::behavior_type make_behavior() override {
    NameThisThread(thread_name_);
    behaviour_.OnStart();
    // By default an error or exception ends the actor quietly, and its callers
    // wait for ever. So ignore errors, and terminate on std::bad_alloc, the
    // only exception possible here.
    this->set_error_handler([](caf::error&) {});
    this->set_exception_handler([](std::exception_ptr& error) -> caf::error {
      [&]() noexcept { std::rethrow_exception(error); }();
      return {};
    });
    return {
        [this](Messages& message) {
          if constexpr (kHasRing) ring_->PopUpToMail(Deliverer());
          Deliverer()(message);
          if (this->mailbox().empty()) Run(kLinger);
        }...,
        [this](message::Alarm alarm) {
          if (alarm.set_for == alarm_) alarm_ = kNever;
          Run(Clock::duration::zero());
        },
        [this](message::Quit) {
          if constexpr (kHasRing) ring_->Close(Deliverer());
          this->quit();
          permit_ = {};
        },
    };
  }

 private:
  // Advance is called after this many messages even if more are queued. They
  // take about as long to handle as a small batch of copies takes to run.
  static constexpr size_t kMaxBurst = 64;
  // How long the actor spins before sleeping. A wake-up takes as long as a
  // small copy, and a caller that was just answered often sends more at once.
  static constexpr std::chrono::microseconds kLinger{50};

  static constexpr bool kHasRing =
      (std::is_same_v<Messages, message::Copy> || ...);

  // Returns a function that passes one message to the behaviour.
  auto Deliverer() {
    return [this](auto& message) {
      if (burst_ == kMaxBurst) Advance(Clock::now());
      if (burst_++ == 0) now_ = Clock::now();
      behaviour_.Handle(std::move(message), now_);
    };
  }

  Instant Advance(Instant now) {
    burst_ = 0;
    return behaviour_.Advance(now);
  }

  // Handles the messages in the RequestRing. Returns whether there were any.
  bool ReadRing() {
    if constexpr (kHasRing) {
      while (burst_ < kMaxBurst && ring_->TryPop(Deliverer())) {
      }
    }
    return burst_ != 0;
  }

  // Reads the ring and advances the behaviour, until the mailbox has a message
  // or the actor can sleep, which is no sooner than `linger` from now.
  void Run(Clock::duration linger) {
    Instant next = kAtOnce;
    Instant sleep_from;
    Spinner spinner;
    do {
      if (ReadRing()) {
        linger = kLinger;
        next = kAtOnce;
      } else {
        spinner.Pause();
      }
      const Instant now = Clock::now();
      if (next <= now) {
        if (next == kAtOnce) sleep_from = now + linger;
        next = Advance(now);
      } else if (now >= sleep_from && (!kHasRing || ring_->TryClose())) {
        return SetAlarm(next, now);
      }
    } while (this->mailbox().empty());
  }

  // CAF cannot cancel a delayed message, so no alarm is set over a second
  // ahead, and none is set while an earlier one is pending.
  void SetAlarm(Instant when, Instant now) {
    if (when == kNever) return;
    when = std::min<Instant>(when, now + std::chrono::seconds(1));
    if (when >= alarm_) return;
    alarm_ = when;
    this->delayed_anon_send(caf::actor_cast<Handle>(this), when - now,
                            message::Alarm{when});
  }

  Behaviour& behaviour_;
  DeviceRing* const ring_;
  const char* const thread_name_;
  const std::shared_ptr<AdmissionLimiter> running_;
  AdmissionLimiter::Permit permit_;
  size_t burst_ = 0;
  // When the current burst of messages began.
  Instant now_;
  Instant alarm_ = kNever;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_RUNTIME_CAF_ACTOR_H_
