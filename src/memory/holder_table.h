#ifndef BERTH_MEMORY_HOLDER_TABLE_H_
#define BERTH_MEMORY_HOLDER_TABLE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace berth::internal {

struct NamedBytes {
  std::string name;
  uint64_t bytes = 0;
};

// Bytes by name, kept in order of size. Not thread-safe.
class Ranking {
 public:
  void Add(std::string_view name, uint64_t bytes);
  void Subtract(std::string_view name, uint64_t bytes);

  bool empty() const { return bytes_.empty(); }
  uint64_t BytesOf(std::string_view name) const;
  // The `count` largest, in descending order.
  std::vector<NamedBytes> Largest(size_t count) const;

 private:
  using Totals = std::map<std::string, uint64_t, std::less<>>;

  void Set(Totals::iterator entry, uint64_t bytes);

  Totals bytes_;
  // Each name points into `bytes_`.
  std::set<std::pair<uint64_t, std::string_view>, std::greater<>> by_size_;
};

// The bytes that each tenant holds in one pool, and under which labels. It is
// kept up to date, so that a refusal need not walk the pool's buffers. A buffer
// with no tenant and no label costs one addition. Not thread-safe.
class HolderTable {
 public:
  void Add(std::string_view tenant, std::string_view label, uint64_t bytes) {
    total_bytes_ += bytes;
    if (!tenant.empty() || !label.empty()) AddNamed(tenant, label, bytes);
  }
  void Subtract(std::string_view tenant, std::string_view label,
                uint64_t bytes) {
    total_bytes_ -= bytes;
    if (!tenant.empty() || !label.empty()) SubtractNamed(tenant, label, bytes);
  }

  uint64_t total_bytes() const { return total_bytes_; }
  // The empty name stands for the buffers that have no tenant.
  uint64_t BytesOf(std::string_view tenant) const;
  // The largest named tenants.
  std::vector<NamedBytes> LargestTenants(size_t count) const {
    return tenants_.Largest(count);
  }

  // Names the largest holders, for an error that goes to `viewer`. A named
  // tenant learns only its own labels, and the total of all others. Empty if no
  // buffer has a tenant or a label.
  std::string Describe(std::string_view viewer) const;

 private:
  void AddNamed(std::string_view tenant, std::string_view label,
                uint64_t bytes);
  void SubtractNamed(std::string_view tenant, std::string_view label,
                     uint64_t bytes);
  std::string DescribeTenant(const NamedBytes& tenant) const;

  uint64_t total_bytes_ = 0;
  // The part of `total_bytes_` that named tenants hold.
  uint64_t tenants_bytes_ = 0;
  Ranking tenants_;
  std::map<std::string, Ranking, std::less<>> labels_by_tenant_;
};

}  // namespace berth::internal

#endif  // BERTH_MEMORY_HOLDER_TABLE_H_
