// Placement policies that are written in Python, and the simulator.

#include "bindings/policy.h"

#include <cmath>
#include <filesystem>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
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
}

}  // namespace berth::python
