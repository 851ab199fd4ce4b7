// Placement policies that are written in Python, and the simulator.

#include "bindings/policy.h"

#include <cmath>
#include <filesystem>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "berth/simulate.h"
#include "bindings/future.h"
#include "bindings/module.h"
#include "bindings/record.h"

namespace berth::python {
namespace {

// Copies of PlacementRequest and Candidate, which Python may keep.
struct PyPlacementRequest {
  explicit PyPlacementRequest(const PlacementRequest& request)
      : bytes(request.bytes),
        affinity_key(request.affinity_key),
        priority(request.priority),
        tenant(request.tenant) {}

  uint64_t bytes;
  std::optional<uint64_t> affinity_key;
  int priority;
  std::string tenant;
};

struct PyCandidate {
  explicit PyCandidate(const Candidate& candidate)
      : device(candidate.device), load(*candidate.load) {}

  int device;
  DeviceLoad load;
};

// Calls Python's `score`, and `choose` and `observe` where there are any.
class PythonPolicy final : public Policy {
 public:
  explicit PythonPolicy(nb::handle policy) {
    const nb::object score = nb::getattr(policy, "score", policy);
    const nb::object choose = nb::getattr(policy, "choose", nb::none());
    const nb::object observe = nb::getattr(policy, "observe", nb::none());
    if (policy.is_type() || PyCallable_Check(score.ptr()) == 0) {
      RaiseWrongType("policy",
                     "a name, a function, or an object with a `score` method",
                     policy);
    }
    chooses_ = !choose.is_none();
    observes_ = !observe.is_none();
    functions_ = Callback::OfSeveral(nb::make_tuple(score, choose, observe));
  }

  const std::shared_ptr<Callback>& functions() const { return functions_; }

  void Observe(const PlacementRequest& request) override {
    if (observes_)
      Call(kObserve,
           [&](nb::handle observe) { observe(PyPlacementRequest(request)); });
  }

  double Score(const PlacementRequest& request,
               const Candidate& candidate) const override {
    double result = 0;
    Call(kScore, [&](nb::handle score) {
      const nb::object value =
          score(PyPlacementRequest(request), PyCandidate(candidate));
      if (!nb::try_cast(value, result))
        RaiseWrongType("a policy's score", "a number", value);
      if (std::isnan(result)) RaiseInvalid("a policy's score is NaN");
    });
    return result;
  }

  int Choose(const PlacementRequest& request,
             std::span<const Candidate> candidates) override {
    int device = 0;
    // Without `choose`, this takes the GIL once for all the scores.
    Call(kChoose, [&](nb::handle choose) {
      if (!chooses_) {
        device = Policy::Choose(request, candidates);
        return;
      }
      device = static_cast<int>(ToInteger(
          "a policy's choice",
          choose(
              PyPlacementRequest(request),
              std::vector<PyCandidate>(candidates.begin(), candidates.end())),
          0, INT32_MAX));
    });
    return device;
  }

 private:
  enum Function : size_t { kScore, kChoose, kObserve };

  void Call(Function function, Callback::Invoke invoke) const {
    const absl::Cleanup restore = [was = std::exchange(in_policy, true)] {
      in_policy = was;
    };
    functions_->RunOrThrow([&](nb::handle all) {
      invoke(nb::object(all[static_cast<size_t>(function)]));
    });
  }

  std::shared_ptr<Callback> functions_;
  bool chooses_ = false;
  bool observes_ = false;
};

SimulateResult SimulateOne(const std::filesystem::path& trace,
                           nb::handle policy, const std::string& devices,
                           double load_factor, double snapshot_delay,
                           double wait, uint64_t seed) {
  std::string name;
  std::shared_ptr<Policy> chosen;
  const std::shared_ptr<Callback> callback = ReadPolicy(policy, name, chosen);
  if (chosen == nullptr) chosen = ValueOrRaise(MakePolicy(name, seed));
  const SimulateOptions options = {devices, load_factor,
                                   ToDuration("snapshot_delay", snapshot_delay),
                                   ToDuration("wait", wait)};
  const absl::StatusOr<SimulateResult> result =
      WithoutGil([&] { return Simulate(trace, *chosen, options); });
  if (callback != nullptr) callback->Reraise();
  return ValueOrRaise(result, Subject::kFile);
}

}  // namespace

std::shared_ptr<Callback> ReadPolicy(nb::handle policy, std::string& name,
                                     std::shared_ptr<Policy>& custom) {
  if (nb::try_cast(policy, name)) return nullptr;
  const auto made = std::make_shared<PythonPolicy>(policy);
  custom = made;
  return made->functions();
}

void BindPolicies(nb::module_& module) {
  BindRecord<PyPlacementRequest>(module, "PlacementRequest",
                                 "A request, as a policy sees it.")
      .def_ro("bytes", &PyPlacementRequest::bytes)
      .def_ro("affinity_key", &PyPlacementRequest::affinity_key)
      .def_ro("priority", &PyPlacementRequest::priority)
      .def_ro("tenant", &PyPlacementRequest::tenant);
  BindRecord<PyCandidate>(
      module, "Candidate",
      "A device that meets a request's hints and seems to have room.")
      .def_ro("device", &PyCandidate::device)
      .def_ro("load", &PyCandidate::load);

  const auto seconds = [](absl::Duration SimulateResult::*member) {
    return [member](const SimulateResult& self) {
      return absl::ToDoubleSeconds(self.*member);
    };
  };
  BindRecord<SimulateResult>(module, "SimulateResult",
                             "The figures in a row of berth.simulate.")
      .def_ro("placed", &SimulateResult::placed)
      .def_ro("rejected", &SimulateResult::rejected)
      .def_ro("left_out", &SimulateResult::left_out)
      .def_ro("first_choice_refused", &SimulateResult::first_choice_refused)
      .def_prop_ro("median_wait", seconds(&SimulateResult::median_wait))
      .def_prop_ro("p99_wait", seconds(&SimulateResult::p99_wait))
      .def_ro("utilisation", &SimulateResult::utilisation)
      .def_ro("imbalance", &SimulateResult::imbalance)
      .def_ro("affinity_repeats", &SimulateResult::affinity_repeats)
      .def_ro("affinity_hits", &SimulateResult::affinity_hits)
      .def_ro("incomplete", &SimulateResult::incomplete);
  module.def("simulate_one", SimulateOne, "trace"_a, "policy"_a.none(),
             "devices"_a, "load_factor"_a, "snapshot_delay"_a, "wait"_a,
             "seed"_a, "One run of berth.simulate.");
}

}  // namespace berth::python
