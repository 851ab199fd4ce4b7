#ifndef BERTH_PLACEMENT_TENANT_H_
#define BERTH_PLACEMENT_TENANT_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace berth::internal {

inline constexpr size_t kLongestTenantName = 256;

// Someone on whose behalf memory is held. Thread-safe.
struct Tenant {
  Tenant(std::string tenant_name, std::optional<uint64_t> quota)
      : name(std::move(tenant_name)), quota_bytes(quota) {}

  const std::string name;
  const std::optional<uint64_t> quota_bytes;
  std::atomic<uint64_t> used_bytes = 0;
};

// Bytes that count against a tenant until this is destroyed.
class Charge {
 public:
  Charge() = default;
  // `tenant` may be null.
  Charge(std::shared_ptr<Tenant> tenant, uint64_t bytes)
      : tenant_(std::move(tenant)), bytes_(bytes) {
    if (tenant_ != nullptr) tenant_->used_bytes += bytes_;
  }
  Charge(Charge&& other) noexcept = default;
  Charge& operator=(Charge other) noexcept {
    std::swap(tenant_, other.tenant_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Charge() { Refund(); }

  // Early. The charge still says whose it was.
  void Refund() {
    if (tenant_ != nullptr) tenant_->used_bytes -= std::exchange(bytes_, 0);
  }
  const Tenant* tenant() const { return tenant_.get(); }

 private:
  std::shared_ptr<Tenant> tenant_;
  uint64_t bytes_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_TENANT_H_
