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

struct Tally {
  uint64_t sum = 0;
  // Kept by a message of 0.
  std::promise<void> done;
};

class Adder final : public AdderHandle::base {
 public:
  Adder(caf::actor_config& config, Tally* tally)
      : AdderHandle::base(config), tally_(*tally) {}

  behavior_type make_behavior() override {
    return {[this](uint64_t number) {
      tally_.sum += number;
      if (number == 0) std::exchange(tally_.done, {}).set_value();
    }};
  }

 private:
  Tally& tally_;
};

}  // namespace

absl::StatusOr<Peer> BareMessage(const Settings& settings) {
  const uint64_t messages = settings.Scale(100'000, 1000);
  Tally tally;
  // The default scheduler would poll, and take a core from the two threads.
  caf::actor_system_config config;
  config.set("scheduler.policy", caf::atom("sharing"))
      .set("scheduler.max-threads", 1);
  caf::actor_system system(config);
  const AdderHandle adder = system.spawn<Adder, caf::detached>(&tally);

  const Trial trial = [&]() -> absl::StatusOr<double> {
    tally.sum = 0;
    const std::future<void> done = tally.done.get_future();
    const Stopwatch watch;
    for (uint64_t left = messages; left-- > 0;) caf::anon_send(adder, left);
    done.wait();
    const double seconds = watch.seconds();
    if (tally.sum != messages * (messages - 1) / 2) {
      return absl::DataLossError("the bare actor missed a message");
    }
    return Divide(seconds, messages);
  };
  BERTH_RETURN_IF_ERROR(trial().status());
  BERTH_ASSIGN_OR_RETURN(const double seconds, Median(settings, trial));
  return Peer{"CAF message", seconds / kNano};
}

}  // namespace berth::bench
