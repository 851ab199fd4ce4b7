#include "bench/spill/model.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "bench/measure.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "workload/payload.h"

namespace berth::bench {
namespace {

// The model is written and checked in parts of this size.
constexpr size_t kModelPartBytes = 16 * internal::kMiB;

}  // namespace

absl::StatusOr<SpillableModel> SpillableModel::Create(
    const Service& service, const DeviceAccess& access, size_t bytes,
    uint64_t id) {
  BERTH_ASSIGN_OR_RETURN(
      DeviceRef<std::byte> buffer,
      service.Allocate<std::byte>(bytes, {.kind = AllocationKind::kSpillable})
          .Get());
  for (size_t offset = 0; offset < bytes; offset += kModelPartBytes) {
    const HostBuf<std::byte> part(std::min(kModelPartBytes, bytes - offset));
    workload::FillPayload(id, offset, part);
    BERTH_RETURN_IF_ERROR(
        service.Copy(buffer.Slice(offset, part.size()), part).Get());
  }
  return SpillableModel(service, access, std::move(buffer), id);
}

absl::StatusOr<double> SpillableModel::TimeSpill() const {
  return Time([this] { return service_->Spill({buffer_}).Get(); });
}

absl::StatusOr<double> SpillableModel::TimeWake(bool written) const {
  const Stopwatch watch;
  BERTH_ASSIGN_OR_RETURN(const Residency resident,
                         (written ? service_->MakeResident({}, {buffer_})
                                  : service_->MakeResident({buffer_}, {}))
                             .Get());
  const double seconds = watch.seconds();
  std::vector<std::byte> part;
  for (size_t offset = 0; offset < buffer_.size(); offset += part.size()) {
    part.resize(std::min(kModelPartBytes, buffer_.size() - offset));
    BERTH_RETURN_IF_ERROR(
        access_->Read(part.data(), buffer_.data() + offset, part.size()));
    if (const auto wrong = workload::FindMismatch(id_, offset, part)) {
      return absl::DataLossError(
          absl::StrCat("byte ", *wrong, " of a model came back wrong"));
    }
  }
  return seconds;
}

}  // namespace berth::bench
