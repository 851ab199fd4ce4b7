#ifndef BERTH_SERVICE_DOOR_H_
#define BERTH_SERVICE_DOOR_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "actors/device_handle.h"
#include "berth/copy_list.h"
#include "berth/device.h"
#include "berth/options.h"
#include "core/callback_runner.h"
#include "service/admission.h"
#include "service/claim_door.h"
#include "transfer/host_access_index.h"
#include "transfer/planner.h"

namespace berth::internal {

// Where requests come in, on the caller's thread: each is checked, admitted and
// sent, or else refused on the spot. Those for memory go on to claims().
// Thread-safe.
class Door {
 public:
  // The device argument for the pinned pool.
  static constexpr int kHost = -1;

  struct Setup {
    std::vector<std::shared_ptr<DeviceHandle>> devices;
    std::shared_ptr<DeviceHandle> host;
    std::vector<size_t> pinned_source_near;
    // These must outlive the door.
    const Environment* environment;
    CallbackRunner* callbacks;
    const PressureNotifier* pressure;
  };

  Door(Setup setup, Planner planner, const Options& options);

  ClaimDoor& claims() { return claims_; }
  const Admission& admission() const { return admission_; }
  const Planner& planner() const { return planner_; }

  const std::shared_ptr<DeviceHandle>& handle(int device) const {
    return device == kHost ? host_ : devices_[device];
  }
  ClaimDoor::DeviceHandles devices() const { return devices_; }
  // The first device on that hardware, or null.
  DeviceHandle* FindDevice(absl::string_view backend,
                           std::optional<int> ordinal) const;

  View Wrap(int device, const void* data, Elements elements,
            std::shared_ptr<const void> owner);

  StatePtr<void> Copy(const View& to, const View& from, size_t element_bytes,
                      const CopyOptions& options);
  StatePtr<void> CopyMany(CopyList list, const CopyOptions& options);
  StatePtr<void> Fill(const View& to, std::span<const std::byte> value,
                      const CopyOptions& options);
  // For one that is planned already. It never blocks, unless for
  // `options.after` or `options.wait_for_room`.
  absl::Status SendTransfer(const RefPtr<Transfer>& transfer,
                            const CopyOptions& options);

  StatePtr<DeviceLoad> GetLoad(int device);
  StatePtr<MemoryStats> GetMemoryStats(int device);
  StatePtr<std::vector<LiveBuffer>> GetSnapshot(int device);
  StatePtr<void> ResetStats(int device, Reset reset);
  StatePtr<void> EmptyCache(int device);
  StatePtr<void> Synchronize(int device);
  StatePtr<void> DrainDevice(int device, absl::Duration timeout);
  absl::Status Resume(int device);

  // Refuses all from now on, and ends the waits for memory.
  void Close();
  bool idle() const;
  // Blocks until all that was admitted has been answered.
  void Drain() const;

 private:
  // `plan(Transfer&)` fills in a new request, and returns a status.
  template <typename Plan>
  StatePtr<void> SendCopy(const CopyOptions& options, Plan plan);
  // For a transfer with options that take work, or that found a queue full.
  absl::Status SendWithOptions(const RefPtr<Transfer>& transfer,
                               const CopyOptions& options);
  // Returns the device whose queue is full, or nothing once it is sent.
  std::optional<int> TrySend(const RefPtr<Transfer>& transfer);
  // For a transfer that involves several devices, or may.
  std::optional<int> TrySendInOrder(const RefPtr<Transfer>& transfer);
  bool TryAdmit(DevicePart& part);
  void SendPart(const RefPtr<Transfer>& transfer, const DevicePart& part);
  absl::Status CaptureAfter(After after, Transfer& transfer) const;
  // `more` are the message's members after its request.
  template <typename Message, typename T, typename... More>
  StatePtr<T> SendQuery(int device, AdmissionLimiter DeviceHandle::*limiter,
                        const char* queue, More... more);
  std::vector<AdmissionLimiter*> Limiters() const;

  const std::vector<std::shared_ptr<DeviceHandle>> devices_;
  const std::shared_ptr<DeviceHandle> host_;
  const Planner planner_;
  Admission admission_;
  ClaimDoor claims_;
  // Null if there is one device. Its lock also makes all devices see the
  // requests that they share in one order. Otherwise copies from A to B and
  // from B to A could each wait for the other.
  const std::shared_ptr<HostAccessIndex> host_accesses_;
};

}  // namespace berth::internal

#endif  // BERTH_SERVICE_DOOR_H_
