#include "workload/model_pool.h"

#include <cstddef>
#include <memory>
#include <utility>

#include "core/size.h"
#include "core/status_macros.h"
#include "memory/paged_heap.h"

namespace berth::workload {
namespace {

class ModelPageRange final : public internal::PageRange {
 public:
  explicit ModelPageRange(uint64_t bytes)
      : PageRange(reinterpret_cast<std::byte*>(internal::kTiB), bytes) {}

  absl::Status Map(size_t /*first*/, size_t /*count*/) override {
    return absl::OkStatus();
  }
  void Unmap(size_t /*first*/, size_t /*count*/) override {}
};

class ModelMemorySource final : public internal::ModelSource {
 public:
  explicit ModelMemorySource(uint64_t granule) : granule_(granule) {}

  uint64_t granule() const override { return granule_; }
  bool has_virtual_memory() const override { return true; }

  absl::StatusOr<std::unique_ptr<internal::PageRange>> Reserve(
      uint64_t page_bytes, size_t pages) override {
    return std::make_unique<ModelPageRange>(page_bytes * pages);
  }
  absl::StatusOr<std::unique_ptr<internal::Region>> AllocateSlab(
      uint64_t /*bytes*/) override {
    return absl::UnimplementedError("model memory has no slabs");
  }

 private:
  const uint64_t granule_;
};

}  // namespace

absl::StatusOr<internal::Pool> CreateModelPool(uint64_t capacity,
                                               uint64_t granule) {
  return internal::Pool::Create({std::make_shared<ModelMemorySource>(granule)},
                                capacity);
}

std::optional<internal::Lease> AllocateNow(internal::Pool& pool,
                                           uint64_t bytes) {
  const internal::AllocationSpec spec = {.bytes = bytes};
  if (auto lease = pool.TryAllocate(spec)) return lease;
  std::optional<internal::Pool::Job> job = pool.PlanAllocation(spec);
  if (!job) return std::nullopt;
  job->Run();
  absl::StatusOr<internal::Lease> lease = pool.Finish(*std::move(job));
  BERTH_CHECK(lease.ok());
  return *std::move(lease);
}

}  // namespace berth::workload
