#ifndef BERTH_SERVICE_DOOR_H_
#define BERTH_SERVICE_DOOR_H_

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "actors/station.h"
#include "berth/copy_list.h"
#include "berth/device.h"
#include "berth/options.h"
#include "core/callback_runner.h"
#include "transfer/planner.h"

namespace berth::internal {

// Where every request comes in, on the caller's thread: it is checked, admitted
// and sent, or else refused on the spot. Thread-safe.
class Door {
 public:
  // The device argument for the pinned pool.
  static constexpr int kHost = -1;

  Door(std::vector<std::shared_ptr<Station>> devices,
       std::shared_ptr<Station> host, std::vector<size_t> pinned_source_near,
       Planner planner, CallbackRunner& callbacks);

  const std::shared_ptr<Station>& station(int device) const {
    return device == kHost ? host_ : devices_[device];
  }

  StatePtr<View> Allocate(std::optional<int> device, Elements elements,
                          const AllocateOptions& options);
  StatePtr<View> AllocatePinned(Elements elements,
                                const PinnedOptions& options);
  View Wrap(int device, const void* data, Elements elements,
            std::shared_ptr<const void> owner);

  StatePtr<void> Copy(const View& to, const View& from, size_t element_bytes,
                      const CopyOptions& options);
  StatePtr<void> CopyMany(CopyList list, const CopyOptions& options);

  StatePtr<DeviceLoad> GetLoad(int device);
  StatePtr<MemoryStats> GetMemoryStats(int device);
  StatePtr<void> EmptyCache(int device);
  StatePtr<void> Synchronize(int device);

  // Refuses all from now on, and ends the waits for memory.
  void Close();
  // Blocks until all that was admitted has been answered.
  void Drain() const;

 private:
  using Stations = std::span<const std::shared_ptr<Station>>;

  // What applies to every request.
  absl::Status CheckOpen() const;
  absl::StatusOr<StatePtr<View>> SendAllocation(Stations all,
                                                std::optional<int> slot,
                                                const Demand& demand,
                                                absl::Duration wait,
                                                bool zeroed);
  absl::Status SendTransfer(const RefPtr<Transfer>& transfer,
                            const CopyOptions& options);
  absl::Status CaptureAfter(After after, Transfer& transfer) const;
  template <typename Message, typename T>
  StatePtr<T> SendQuery(int device, Gate Station::*gate, const char* queue);
  std::vector<Gate*> Gates() const;

  const std::vector<std::shared_ptr<Station>> devices_;
  const std::shared_ptr<Station> host_;
  const std::vector<size_t> pinned_source_near_;
  const Planner planner_;
  CallbackRunner& callbacks_;
  const size_t max_callbacks_;
  std::atomic<bool> closed_ = false;
  // Makes all devices see the requests that they share in one order. Otherwise
  // copies from A to B and from B to A could each wait for the other.
  alignas(64) std::mutex shared_requests_;
};

}  // namespace berth::internal

#endif  // BERTH_SERVICE_DOOR_H_
