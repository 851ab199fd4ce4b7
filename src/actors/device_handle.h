#ifndef BERTH_ACTORS_DEVICE_HANDLE_H_
#define BERTH_ACTORS_DEVICE_HANDLE_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "actors/placement_handle.h"
#include "actors/supervisor_handle.h"
#include "actors/synchronized_pool.h"
#include "backend/backend.h"
#include "backend/registry.h"
#include "berth/random.h"
#include "core/access_count.h"
#include "core/admission_limiter.h"
#include "core/clock.h"
#include "core/user_code.h"
#include "messages/actor_ref.h"
#include "messages/messages.h"
#include "transfer/engine_counters.h"
#include "transfer/peer_waits.h"

namespace berth::internal {

// Something that holds a pool's memory and may be able to let go of some, such
// as an arena. It is asked before the pool refuses anyone.
class Reclaimable {
 public:
  virtual ~Reclaimable() = default;
  // Whether asking could help. It must be quick.
  virtual bool MayHaveSpare() const { return true; }
  // Drops what it holds and does not use. Called on a worker.
  virtual void GiveBack() = 0;
};

// The outside of a device's actor, or of the host's: its mailbox, the limiters
// in front of that, and what it publishes. Buffers hold it, so it can outlive
// the actor. Thread-safe.
class DeviceHandle {
 public:
  struct Setup {
    uint64_t service = 0;
    // -1 and null for the host.
    int device = -1;
    std::shared_ptr<Processor> processor = nullptr;
    const Registered* backend = nullptr;
    std::shared_ptr<PlacementHandle> placement = nullptr;
    std::shared_ptr<SupervisorHandle> supervisor = nullptr;
    uint64_t max_queued = 0;
    uint64_t max_queued_bytes = AdmissionLimiter::kNoLimit;
    Instant now = {};
  };

  DeviceHandle(Setup setup, Pool memory);

  uint64_t service() const { return setup_.service; }
  int device() const { return setup_.device; }
  bool is_host() const { return setup_.device < 0; }
  // Its index among the pools of its placement actor.
  int slot() const { return is_host() ? 0 : setup_.device; }
  // "device 2" or "pinned memory".
  const std::string& name() const { return name_; }
  Processor& processor() const { return *setup_.processor; }
  // Good until the process ends.
  const Registered& backend() const { return *setup_.backend; }
  const char* backend_name() const { return backend().identity.name.c_str(); }
  PlacementHandle& placement() const { return *setup_.placement; }
  SupervisorHandle& supervisor() const { return *setup_.supervisor; }
  // Then nothing else here may be touched.
  bool forked() const { return fork_.forked(); }

  SynchronizedPool pool;
  ActorRef<PoolMessage> pool_address;
  ActorRef<CopyMessage> copy_address;
  // Set, with the addresses, by a stage whose actor reads it.
  std::unique_ptr<DeviceRing> ring;
  // False if `message` has to go to its address instead.
  template <typename Message>
  bool TryPush(Message& message) {
    return ring != nullptr && ring->TryPush(message);
  }
  // Apart, so that a device full of copies still answers questions.
  AdmissionLimiter copies;
  AdmissionLimiter queries;
  AdmissionLimiter recorded_uses;

  // Surrounds a call to the back end on the application's behalf. `call`
  // returns a status.
  template <typename Call>
  auto CallDriver(Call call) -> decltype(call()) {
    if (forked()) return ForkedError();
    auto result = CallBackend(std::move(call));
    if constexpr (std::is_same_v<decltype(result), absl::Status>) {
      ReportIfFatal(result);
    } else {
      ReportIfFatal(result.status());
    }
    return result;
  }
  // Has the devices probed, if that is a fatal error.
  void ReportIfFatal(const absl::Status& status) const {
    if (absl::IsDataLoss(status)) supervisor().RequestProbe();
  }

  // Charges a request for what it would take of this pool, and sends it there.
  void Offer(RefPtr<AllocateRequest> request, uint64_t booked_bytes,
             const BackfillCounters& counters = {});

  // Keeps `buffers` in use until the work now on `stream` has finished.
  absl::Status KeepFor(StreamView stream, std::span<const View> buffers);

  // The functions given to Stream::Call that are running. A fault ends the
  // device's work but not those, so it is closed then, and waited for. The
  // driver's threads share this, and must not be the last to hold the station.
  const std::shared_ptr<AccessCount> stream_functions =
      std::make_shared<AccessCount>();
  // Blocks until they have returned, if `status` is a fault.
  void AwaitStreamFunctionsAfter(const absl::Status& status) const;

  // The actor publishes its load here, and placement gathers it: a mailbox of
  // one message, which costs nothing while nobody asks.
  void PublishActivity(uint64_t bytes_in_flight, uint32_t active_streams);
  LoadSnapshot Measure(bool for_placement) const;
  DeviceState State() const;

  // Has other processes' use sampled, in the background, if it is that old.
  void ResampleIfOlder(Instant now, Clock::duration age);

  // For metrics. The actor adds to them.
  alignas(64) EngineCounters traffic;
  Latencies allocations;

  // What the supervisor watches. The times are kNever while there is no such
  // thing.
  struct alignas(64) Heartbeat {
    // When the actor began the turn that it is in.
    std::atomic<Instant> turn_began = kNever;
    // Since when its oldest batch or mapping has been waited for.
    std::atomic<Instant> waiting_since = kNever;
    PeerWaits peer_waits;
  } heartbeat;

  // Whether the actor's oldest allocation waits for memory that is leaving.
  std::atomic<bool> awaits_leavers = false;
  // Whether a copy here, or another pool's memory, waits for one of the
  // application's streams.
  std::atomic<bool> waits_for_application = false;

  // The device's, for Generator.
  std::mutex random_mutex;
  RandomState random;

  void AddReclaimable(std::weak_ptr<Reclaimable> reclaimable);
  // Those worth asking now.
  std::vector<std::shared_ptr<Reclaimable>> Reclaimables();

 private:
  // Callers read these for each request, so they are apart from what changes.
  alignas(64) const Setup setup_;
  const ForkDetector fork_;
  const std::string name_;
  alignas(64) std::atomic<uint64_t> bytes_in_flight_ = 0;
  std::atomic<uint32_t> active_streams_ = 0;
  std::atomic<Instant> sampled_at_;

  std::mutex reclaimables_mutex_;
  std::vector<std::weak_ptr<Reclaimable>> reclaimables_;
};

std::vector<DeviceState> StatesOf(
    std::span<const std::shared_ptr<DeviceHandle>> devices);

// The age at which a request finds that sample old.
inline constexpr std::chrono::milliseconds kSampleLifetime(100);

}  // namespace berth::internal

#endif  // BERTH_ACTORS_DEVICE_HANDLE_H_
