#ifndef BERTH_PLACEMENT_PLACER_H_
#define BERTH_PLACEMENT_PLACER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/clock.h"
#include "placement/claim.h"
#include "placement/ledger.h"
#include "placement/policy.h"
#include "placement/wait_queue.h"

namespace berth::internal {

// Decides where each claim goes, and which wait. The device has the last word:
// a claim is offered to one after another, and is refused only when each has
// said no itself. No clock, thread or driver; not thread-safe.
class Placer {
 public:
  struct Decision {
    enum class Kind : uint8_t { kOffer, kWait, kRefuse };

    Kind kind = Kind::kWait;
    int device = 0;
    // What the offer booked, for Report::arrived_bytes.
    uint64_t booked_bytes = 0;
    absl::Status refusal = {};
  };

  // `names` has what messages call each device.
  Placer(std::vector<std::string> names, std::unique_ptr<Policy> policy);

  void Update(int device, const Report& report) {
    ledger_.Update(device, report);
  }
  void ForgetRefusals() { ledger_.ForgetRefusals(); }

  // For a new claim, and again after each NoteRefusal. After kWait the claim
  // must stay where it is until it is taken back by one of the calls below.
  Decision Place(Claim& claim, Instant now);
  void NoteRefusal(Claim& claim, int device, absl::Status why,
                   uint64_t room_version);

  // A waiting claim that now looks as if it fits, to be placed again.
  Claim* TakeServable();
  Claim* TakeExpired(Instant now);
  Claim* TakeOldest();
  void Withdraw(Claim& claim);

  bool has_waiters() const { return !waiting_.empty(); }
  Instant next_deadline() const;

  // For a claim whose wait has ended.
  absl::Status TimedOut(const Claim& claim) const;

 private:
  // The oldest waiter is passed by this many later claims. Then a device is
  // kept for it.
  static constexpr int kMostPasses = 64;

  struct Earmark {
    // Whose it is: a Claim::number.
    uint64_t claim = 0;
    uint64_t bytes = 0;
    int passes = 0;
    std::optional<int> device = std::nullopt;
  };

  bool IsEligible(const Claim& claim, int device) const;
  bool IsKeptFrom(const Claim& claim, int device) const;
  // Fills `candidates_`, and returns whether there are any.
  bool FindCandidates(const Claim& claim, bool must_fit);
  void CountPass(const Claim& claim, int device);
  bool IsWorthWaiting(const Claim& claim) const;
  std::string Explain(const Claim& claim) const;
  absl::Status Refusal(const Claim& claim) const;
  Claim* Take(Claim* claim);

  const std::vector<std::string> names_;
  const std::unique_ptr<Policy> policy_;
  Ledger ledger_;
  WaitQueue waiting_;
  Earmark earmark_;
  uint64_t last_number_ = 0;
  std::vector<Candidate> candidates_;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_PLACER_H_
