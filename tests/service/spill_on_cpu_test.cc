#include <fstream>
#include <string>
#include <vector>

#include "support/service_test.h"

namespace berth::test {
namespace {

constexpr AllocateOptions kSpillable = {.kind = AllocationKind::kSpillable};

void TouchASpilledPage() {
  const Service service = Must(Service::Start({.devices = "cpu=1MiB"}));
  const auto buffer = Must(service.Allocate<char>(1, kSpillable));
  if (service.Spill({buffer}).Get().ok())
    *static_cast<volatile char*>(buffer.data()) = 1;
}

TEST(SpillOnCpuDeathTest, TouchingASpilledPageFaults) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(TouchASpilledPage(), "");
}

size_t CountMappings() {
  std::ifstream maps("/proc/self/maps");
  size_t count = 0;
  for (std::string line; std::getline(maps, line);) ++count;
  return count;
}

// Linux allows a process about 65,000 mappings.
TEST(SpillOnCpuTest, SmallBuffersShareMappings) {
  constexpr size_t kBuffers = 2000;
  const Service service = Must(Service::Start({.devices = "cpu=64MiB"}));
  const size_t before = CountMappings();
  std::vector<AnyBuffer> buffers;
  buffers.reserve(kBuffers);
  for (size_t i = 0; i < kBuffers; ++i)
    buffers.emplace_back(Must(service.Allocate<char>(100, kSpillable)));
  ASSERT_OK(service.Spill(buffers).Get());
  EXPECT_LT(CountMappings(), before + kBuffers / 4);
}

}  // namespace
}  // namespace berth::test
