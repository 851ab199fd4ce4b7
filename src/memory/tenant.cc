#include "memory/tenant.h"

#include <algorithm>
#include <limits>

namespace berth::internal {

void TenantChanges::Add(const std::string& name) {
  const std::lock_guard lock(mutex_);
  names_.push_back(name);
  empty_ = false;
}

std::vector<std::string> TenantChanges::Take() {
  const std::lock_guard lock(mutex_);
  empty_ = true;
  return std::exchange(names_, {});
}

// The total allowance is capped at the quota, because a MigrationAllowance can
// outlive its buffer, so the sum of all MigrationAllowances could grow without
// limit.
uint64_t Tenant::QuotaWithAllowance() const {
  const uint64_t quota = *quota_bytes;
  return quota + std::min({allowance_bytes_.load(), quota,
                           std::numeric_limits<uint64_t>::max() - quota});
}

void Tenant::ReportNextChange(const std::shared_ptr<TenantChanges>& changes) {
  if (changes_ == nullptr) changes_ = changes;
  reports_ = true;
}

void Tenant::NoteChange() {
  if (reports_ && reports_.exchange(false)) changes_->Add(name);
}

Charge::Charge(std::shared_ptr<Tenant> tenant, uint64_t bytes,
               const BackfillCounters& counters)
    : tenant_(std::move(tenant)), bytes_(bytes) {
  if (!counters.empty())
    counters_ = std::make_unique<BackfillCounters>(counters);
  for (const std::shared_ptr<BackfillCounter>& counter : counters)
    *counter += bytes_;
  if (tenant_ == nullptr) return;
  tenant_->used_bytes_ += bytes_;
  tenant_->NoteChange();
}

// Lowers the backfill counters before the tenant's usage. If placement reads
// between the two, it takes the bytes for a buffer older than the waiting
// request, and so refuses no request because of them.
void Charge::Subtract() {
  const uint64_t bytes = std::exchange(bytes_, 0);
  if (counters_ != nullptr) {
    for (const std::shared_ptr<BackfillCounter>& counter : *counters_)
      *counter -= bytes;
  }
  if (tenant_ == nullptr) return;
  tenant_->used_bytes_ -= bytes;
  tenant_->NoteChange();
}

MigrationAllowance::MigrationAllowance(std::shared_ptr<Tenant> tenant,
                                       uint64_t bytes)
    : tenant_(std::move(tenant)), bytes_(bytes) {
  tenant_->allowance_bytes_ += bytes_;
  tenant_->NoteChange();
}

MigrationAllowance::~MigrationAllowance() {
  tenant_->allowance_bytes_ -= bytes_;
  tenant_->NoteChange();
}

}  // namespace berth::internal
