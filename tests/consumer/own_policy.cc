// Simulates a custom placement policy on the trace that the argument names.

#include <berth/simulate.h>

#include <iostream>

namespace {

class FirstDevice final : public berth::Policy {
  double Score(const berth::PlacementRequest& /*request*/,
               const berth::Candidate& candidate) const override {
    return candidate.device;
  }
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  FirstDevice policy;
  const auto result =
      berth::Simulate(argv[1], policy, {.devices = "cpu=2x1GiB"});
  std::cout << result.status() << '\n';
  // The policy puts everything on one device, so the load must be uneven.
  return result.ok() && result->rejected == 0 && result->imbalance > 0.1 ? 0
                                                                         : 1;
}
