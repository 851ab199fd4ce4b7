#ifndef BERTH_BENCH_SPILL_MODEL_H_
#define BERTH_BENCH_SPILL_MODEL_H_

#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "bench/device_access.h"
#include "berth/service.h"

namespace berth::bench {

// A kSpillable buffer on device 0, with workload::FillPayload's bytes for `id`.
// The service and `access` must outlive it.
class SpillableModel {
 public:
  static absl::StatusOr<SpillableModel> Create(const Service& service,
                                               const DeviceAccess& access,
                                               size_t bytes, uint64_t id);

  const DeviceRef<std::byte>& buffer() const { return buffer_; }

  // The seconds that Spill takes.
  absl::StatusOr<double> TimeSpill() const;
  // The seconds that MakeResident takes. Then checks every byte, at data().
  absl::StatusOr<double> TimeWake(bool written = false) const;

 private:
  SpillableModel(const Service& service, const DeviceAccess& access,
                 DeviceRef<std::byte> buffer, uint64_t id)
      : service_(&service),
        access_(&access),
        buffer_(std::move(buffer)),
        id_(id) {}

  const Service* service_;
  const DeviceAccess* access_;
  DeviceRef<std::byte> buffer_;
  uint64_t id_;
};

}  // namespace berth::bench

#endif  // BERTH_BENCH_SPILL_MODEL_H_
