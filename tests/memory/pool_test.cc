#include "memory/pool.h"

#include <algorithm>
#include <random>
#include <set>

#include "core/size.h"
#include "support/matchers.h"

namespace berth::internal {
namespace {

constexpr uint64_t kPage = 2 * kMiB;

// Hands out addresses with no memory behind them, and records the mapped pages.
class ModelMemory final : public MemorySource {
 public:
  explicit ModelMemory(bool paged) : paged_(paged) {}

  std::set<uintptr_t> mapped;
  // If set, the next Map or AllocateSlab fails.
  bool refuse = false;

  uint64_t granule() const override { return kPage; }
  bool has_virtual_memory() const override { return paged_; }
  absl::StatusOr<std::unique_ptr<PageRange>> Reserve(uint64_t page_bytes,
                                                     size_t pages) override {
    EXPECT_EQ(page_bytes, kPage);
    return std::make_unique<Pages>(*this, pages);
  }
  absl::StatusOr<std::unique_ptr<Region>> AllocateSlab(
      uint64_t bytes) override {
    auto slab = std::make_unique<Pages>(*this, bytes / kPage);
    BERTH_RETURN_IF_ERROR(slab->Map(0, bytes / kPage));
    slab->is_slab = true;
    return slab;
  }

 private:
  class Pages final : public PageRange {
   public:
    Pages(ModelMemory& source, size_t count)
        : PageRange(reinterpret_cast<std::byte*>(source.next_ += kTiB),
                    count * kPage),
          source_(source) {}
    ~Pages() override {
      if (is_slab) Unmap(0, bytes() / kPage);
    }

    bool is_slab = false;

    absl::Status Map(size_t first, size_t count) override {
      if (std::exchange(source_.refuse, false)) {
        return absl::ResourceExhaustedError("refused");
      }
      while (count-- > 0)
        EXPECT_TRUE(source_.mapped.insert(At(first++)).second);
      return absl::OkStatus();
    }
    void Unmap(size_t first, size_t count) override {
      while (count-- > 0) EXPECT_EQ(source_.mapped.erase(At(first++)), 1);
    }

   private:
    uintptr_t At(size_t page) const {
      return reinterpret_cast<uintptr_t>(data()) + page * kPage;
    }

    ModelMemory& source_;
  };

  const bool paged_;
  uintptr_t next_ = 0;
};

absl::StatusOr<Lease> RunJob(Pool& pool, Pool::Job job) {
  job.Run();
  return pool.Finish(std::move(job));
}

absl::StatusOr<Lease> Allocate(Pool& pool, const AllocationSpec& spec) {
  if (std::optional<Lease> lease = pool.TryAllocate(spec))
    return *std::move(lease);
  std::optional<Pool::Job> job = pool.PlanAllocation(spec);
  if (!job) return pool.Refuse(spec);
  return RunJob(pool, *std::move(job));
}

bool IsMapped(const ModelMemory& source, const Lease& lease) {
  const auto start = reinterpret_cast<uintptr_t>(lease.data);
  for (uintptr_t page = RoundDown(start, kPage);
       page < start + lease.requested_bytes; page += kPage) {
    if (!source.mapped.contains(page)) return false;
  }
  return true;
}

class PoolSeedTest : public testing::TestWithParam<int> {};

TEST_P(PoolSeedTest, KeepsLiveMemoryMappedWithinItsCapThroughFailures) {
  constexpr uint64_t kCapacity = 512 * kMiB;
  const bool paged = GetParam() % 2 == 0;
  const auto source = std::make_shared<ModelMemory>(paged);
  ASSERT_OK_AND_ASSIGN(Pool pool, Pool::Create({source}, kCapacity));
  std::mt19937_64 random(GetParam());
  std::vector<Lease> live;
  for (int step = 0; step < 2000; ++step) {
    SCOPED_TRACE(step);
    if (random() % 100 == 0) {
      ASSERT_OK(RunJob(pool, pool.PlanTrim()));
    } else if (live.size() > random() % 60) {
      std::swap(live[random() % live.size()], live.back());
      ASSERT_TRUE(IsMapped(*source, live.back()));
      pool.Free(std::move(live.back()));
      live.pop_back();
      ASSERT_OK(RunJob(pool, pool.PlanUpkeep()));
    } else {
      const AllocationSpec spec{.bytes = 1 + random() % (kMiB << random() % 8),
                                .kind = random() % 20 == 0
                                            ? AllocationKind::kDedicated
                                            : AllocationKind::kPooled};
      const bool sabotaged = source->refuse = random() % 10 == 0;
      const uint64_t by_count = pool.stats().allocated_bytes.current +
                                spec.bytes + 2 * kPage * (live.size() + 1);
      absl::StatusOr<Lease> lease = Allocate(pool, spec);
      if (paged && !sabotaged && by_count <= kCapacity) {
        ASSERT_OK(lease);
      }
      if (lease.ok()) live.push_back(*std::move(lease));
    }
    ASSERT_EQ(source->mapped.size() * kPage,
              pool.stats().reserved_bytes.current);
  }
  EXPECT_GT(pool.stats().refusals, 0);
  EXPECT_LE(pool.stats().reserved_bytes.peak, kCapacity);
  for (Lease& lease : live) pool.Free(std::move(lease));
  ASSERT_OK(RunJob(pool, pool.PlanTrim()));
  EXPECT_TRUE(source->mapped.empty());
  EXPECT_EQ(pool.stats().allocated_bytes.current, 0);
}

INSTANTIATE_TEST_SUITE_P(Seeds, PoolSeedTest, testing::Range(0, 6));

TEST(PoolTest, PagesThatAreBeingMappedOrUnmappedAreNotHandedOut) {
  const auto source = std::make_shared<ModelMemory>(/*paged=*/true);
  ASSERT_OK_AND_ASSIGN(Pool pool, Pool::Create({source}, 64 * kMiB));
  std::optional<Pool::Job> job = pool.PlanAllocation({.bytes = 256});
  EXPECT_FALSE(pool.TryAllocate({.bytes = 256}));
  ASSERT_OK_AND_ASSIGN(Lease lease, RunJob(pool, *std::move(job)));
  pool.Free(std::move(lease));

  job = pool.PlanTrim();
  EXPECT_FALSE(pool.TryAllocate({.bytes = 256}));
  EXPECT_OK(RunJob(pool, *std::move(job)));
}

}  // namespace
}  // namespace berth::internal
