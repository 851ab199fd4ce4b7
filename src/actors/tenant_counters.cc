#include "actors/tenant_counters.h"

namespace berth::internal {

void TenantCounters::List(std::string_view tenant) {
  const std::lock_guard lock(mutex_);
  Find(tenant);
}

void TenantCounters::CountRefusal(std::string_view tenant) {
  const std::lock_guard lock(mutex_);
  ++Find(tenant).refusals;
}

void TenantCounters::CountWait(std::string_view tenant) {
  const std::lock_guard lock(mutex_);
  ++Find(tenant).waits;
}

TenantCounters::Table TenantCounters::Read() const {
  const std::lock_guard lock(mutex_);
  return table_;
}

TenantCounters::Counts& TenantCounters::Find(std::string_view tenant) {
  auto& listed = table_.listed;
  if (const auto found = listed.find(tenant); found != listed.end())
    return found->second;
  if (listed.size() == kMostTenants) return table_.unlisted;
  return listed[std::string(tenant)];
}

}  // namespace berth::internal
