#ifndef BERTH_MEMORY_TENANT_H_
#define BERTH_MEMORY_TENANT_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace berth::internal {

inline constexpr size_t kLongestTenantName = 256;

// The names of tenants whose usage has changed, so that placement need not
// rescan the others. Thread-safe.
class TenantChanges {
 public:
  void Add(const std::string& name);
  bool empty() const { return empty_; }
  std::vector<std::string> Take();

 private:
  std::mutex mutex_;
  std::vector<std::string> names_;
  std::atomic<bool> empty_ = true;
};

// A named account that memory is charged to, with optional quota. Thread-safe.
class Tenant {
 public:
  Tenant(std::string tenant_name, std::optional<uint64_t> quota)
      : name(std::move(tenant_name)), quota_bytes(quota) {}

  uint64_t used_bytes() const { return used_bytes_; }
  // The limit on usage during a migration. The tenant must have a quota.
  uint64_t QuotaWithAllowance() const;

  // Adds the name to `changes` when the usage or the allowance next changes.
  // Only one thread may call this, always with the same `changes`.
  void ReportNextChange(const std::shared_ptr<TenantChanges>& changes);

  const std::string name;
  const std::optional<uint64_t> quota_bytes;

 private:
  friend class Charge;
  friend class MigrationAllowance;

  void NoteChange();

  std::atomic<uint64_t> used_bytes_ = 0;
  std::atomic<uint64_t> allowance_bytes_ = 0;
  std::atomic<bool> reports_ = false;
  // Set once, before `reports_` first becomes true, and so needs no lock.
  std::shared_ptr<TenantChanges> changes_;
};

// The bytes still held by allocations served ahead of one waiting request.
using BackfillCounter = std::atomic<uint64_t>;
using BackfillCounters = std::vector<std::shared_ptr<BackfillCounter>>;

// Adds bytes to a tenant's usage, and to any BackfillCounters, until destroyed.
class Charge {
 public:
  Charge() = default;
  // `tenant` may be null.
  Charge(std::shared_ptr<Tenant> tenant, uint64_t bytes,
         const BackfillCounters& counters = {});
  Charge(Charge&& other) noexcept
      : tenant_(std::move(other.tenant_)),
        counters_(std::move(other.counters_)),
        bytes_(std::exchange(other.bytes_, 0)) {}
  Charge& operator=(Charge other) noexcept {
    std::swap(tenant_, other.tenant_);
    std::swap(counters_, other.counters_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Charge() { Refund(); }

  // Uncharges the bytes now rather than at destruction. tenant() stays valid.
  void Refund() {
    if (bytes_ != 0) Subtract();
  }
  const Tenant* tenant() const { return tenant_.get(); }
  // Null if there is no tenant.
  std::shared_ptr<const std::string> tenant_name() const {
    return {tenant_, tenant_ == nullptr ? nullptr : &tenant_->name};
  }
  uint64_t bytes() const { return bytes_; }

 private:
  void Subtract();

  std::shared_ptr<Tenant> tenant_;
  // A pointer, because there are usually no counters and it is cheaper to move.
  std::unique_ptr<BackfillCounters> counters_;
  uint64_t bytes_ = 0;
};

// While alive, lets a tenant's migrations exceed its quota by `bytes`, since a
// migrating buffer exists twice. A buffer shares one MigrationAllowance with
// all buffers migrated from it, so keeping old handles cannot raise the
// allowance.
class MigrationAllowance {
 public:
  MigrationAllowance(std::shared_ptr<Tenant> tenant, uint64_t bytes);
  MigrationAllowance(const MigrationAllowance&) = delete;
  MigrationAllowance& operator=(const MigrationAllowance&) = delete;
  ~MigrationAllowance();

 private:
  const std::shared_ptr<Tenant> tenant_;
  const uint64_t bytes_;
};

}  // namespace berth::internal

#endif  // BERTH_MEMORY_TENANT_H_
