#include "bench/caf_peer.h"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/send.hpp>
#include <caf/typed_actor.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <cstdint>
#include <future>
#include <utility>

#include "bench/measure.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

using AdderHandle = caf::typed_actor<caf::reacts_to<uint64_t>>;

struct AdderState {
  uint64_t sum = 0;
  // Fulfilled when the actor receives 0, which is the last message.
  std::promise<void> done;
};

class Adder final : public AdderHandle::base {
 public:
  Adder(caf::actor_config& config, AdderState* state)
      : AdderHandle::base(config), state_(*state) {}

  behavior_type make_behavior() override {
    return {[this](uint64_t number) {
      state_.sum += number;
      if (number == 0) std::exchange(state_.done, {}).set_value();
    }};
  }

 private:
  AdderState& state_;
};

}  // namespace

absl::StatusOr<Peer> BareMessage(const Settings& settings) {
  const uint64_t messages = settings.Scale(100'000, 1000);
  AdderState state;
  // CAF's default scheduler polls, and would compete with sender and receiver.
  caf::actor_system_config config;
  config.set("scheduler.policy", caf::atom("sharing"))
      .set("scheduler.max-threads", 1);
  caf::actor_system system(config);
  const AdderHandle adder = system.spawn<Adder, caf::detached>(&state);

  const Trial trial = [&]() -> absl::StatusOr<double> {
    state.sum = 0;
    const std::future<void> done = state.done.get_future();
    const Stopwatch watch;
    for (uint64_t left = messages; left-- > 0;) caf::anon_send(adder, left);
    done.wait();
    const double seconds = watch.seconds();
    if (state.sum != messages * (messages - 1) / 2) {
      return absl::DataLossError("the bare actor missed a message");
    }
    return Divide(seconds, messages);
  };
  BERTH_RETURN_IF_ERROR(trial().status());
  BERTH_ASSIGN_OR_RETURN(const double seconds, Median(settings, trial));
  return Peer{"CAF message", seconds / kNano};
}

}  // namespace berth::bench
