#ifndef BERTH_ACTORS_DEVICE_HEALTH_H_
#define BERTH_ACTORS_DEVICE_HEALTH_H_

#include <atomic>
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "berth/stats.h"
#include "core/spin.h"

namespace berth::internal {

// Whether a device has failed, is stalled or is draining, and why. Thread-safe.
// Reading a healthy device's state takes no lock.
class DeviceHealth {
 public:
  // The worst state that applies, and its cause.
  std::pair<Health, absl::Status> Get() const {
    if (!failed_ && !stalled_ && !drain_announced_)
      return {Health::kHealthy, absl::OkStatus()};
    const SpinLockHolder lock(mutex_);
    if (failed_) return {Health::kFailed, failure_};
    if (stalled_) return {Health::kStalled, stall_};
    return {drain_.ok() ? Health::kHealthy : Health::kDraining, drain_};
  }
  // Why the device's actor refuses allocations, or OK if it accepts them.
  absl::Status WhyClosed() const {
    return failed_ || stalled_ || drain_begun_ ? Get().second
                                               : absl::OkStatus();
  }
  bool failed() const { return failed_; }
  absl::Status failure() const {
    return failed_ ? Get().second : absl::OkStatus();
  }
  bool stalled() const { return stalled_; }
  // The number of calls to Resume so far.
  uint64_t resumes() const { return resumes_; }

  // Marks the device as failed for good. Only the first cause is kept.
  void Fail(absl::Status why) {
    const SpinLockHolder lock(mutex_);
    failure_.Update(std::move(why));
    failed_ = true;
  }
  // Marks the device as stalled, or as no longer stalled if `why` is OK.
  void SetStalled(absl::Status why) {
    const SpinLockHolder lock(mutex_);
    stalled_ = !why.ok();
    stall_ = std::move(why);
  }

  // After AnnounceDrain, placement stops choosing the device. Only after
  // BeginDrain does its actor refuse allocations, so requests sent earlier are
  // still served. Both do nothing if Resume ran since `resumes` was read.
  void AnnounceDrain(uint64_t resumes, absl::Status why) {
    const SpinLockHolder lock(mutex_);
    if (resumes != resumes_) return;
    drain_ = std::move(why);
    drain_announced_ = true;
  }
  void BeginDrain(uint64_t resumes) {
    const SpinLockHolder lock(mutex_);
    if (resumes == resumes_) drain_begun_ = true;
  }
  void Resume() {
    const SpinLockHolder lock(mutex_);
    drain_ = absl::OkStatus();
    drain_announced_ = drain_begun_ = false;
    ++resumes_;
  }

 private:
  mutable SpinLock mutex_;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  absl::Status stall_ ABSL_GUARDED_BY(mutex_);
  absl::Status drain_ ABSL_GUARDED_BY(mutex_);
  // These atomics are written under `mutex_`, but read without it.
  std::atomic<bool> failed_ = false;
  std::atomic<bool> stalled_ = false;
  std::atomic<bool> drain_announced_ = false;
  std::atomic<bool> drain_begun_ = false;
  std::atomic<uint64_t> resumes_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_DEVICE_HEALTH_H_
