#ifndef BERTH_ACTORS_TENANT_COUNTERS_H_
#define BERTH_ACTORS_TENANT_COUNTERS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

namespace berth::internal {

// Counts each tenant's refused and waiting allocations, for the metrics.
// Requests can name any number of tenants, so only the first kMostTenants names
// are listed, and the rest are counted together. Thread-safe.
class TenantCounters {
 public:
  static constexpr size_t kMostTenants = 1000;

  struct Counts {
    uint64_t refusals = 0;
    uint64_t waits = 0;
  };
  struct Table {
    std::map<std::string, Counts, std::less<>> listed;
    Counts unlisted;
  };

  // Lists `tenant`, if there is room.
  void List(std::string_view tenant);
  void CountRefusal(std::string_view tenant);
  void CountWait(std::string_view tenant);

  Table Read() const;

 private:
  Counts& Find(std::string_view tenant);

  mutable std::mutex mutex_;
  Table table_;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_TENANT_COUNTERS_H_
