#include <optional>

#include "berth/berth.h"
#include "cluster/rig.h"
#include "core/host_limits.h"
#include "limits/process.h"
#include "workload/model_pool.h"

namespace berth::test {
namespace {

using internal::kGiB;

class AddressesTest : public testing::Test {
 protected:
  void SetUp() override {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    GTEST_SKIP() << "a sanitizer takes terabytes of addresses";
#endif
    limit_.emplace(RLIMIT_AS, 32 * kGiB);
  }

 private:
  std::optional<LoweredLimit> limit_;
};

TEST_F(AddressesTest, HeapsLeaveAddressSpaceForTheApplication) {
  ASSERT_OK_AND_ASSIGN(
      const Service service,
      Service::Start({.devices = "cpu=4x1GiB", .max_pinned_bytes = kGiB}));
  EXPECT_GT(internal::ReadAddressLimit()->left_bytes, 8 * kGiB);
  for (int i = 0; i < 4; ++i) {
    const Device device = service.device(i);
    EXPECT_TRUE(device.properties().capabilities.virtual_memory);
    EXPECT_TRUE(device.properties().capabilities.pinned_virtual_memory);
    EXPECT_OK(device.Allocate<char>(kGiB).Get());
  }
  EXPECT_OK(service.AllocatePinned<char>(kMiB).Get());
}

TEST_F(AddressesTest, ADeviceOverTheAddressLimitWorksUpToItAndThenNamesIt) {
  ASSERT_OK_AND_ASSIGN(const Service service,
                       Service::Start({.devices = "cpu=64GiB"}));
  EXPECT_THAT(service.device(0).properties().capabilities.off_reasons.at(
                  "virtual_memory"),
              HasSubstr("ulimit -v"));
  EXPECT_OK(service.Allocate<char>(kGiB).Get());
  EXPECT_THAT(
      service.Allocate<char>(1, {.kind = AllocationKind::kSpillable}).Get(),
      StatusIs(Code::kUnimplemented));
  EXPECT_THAT(service.Allocate<char>(40 * kGiB).Get(),
              StatusIs(Code::kResourceExhausted, HasSubstr("ulimit -v")));
}

TEST_F(AddressesTest, ASpillThatTheHostRefusesLosesNothing) {
  constexpr size_t kBytes = 512 * internal::kMiB;
  ASSERT_OK_AND_ASSIGN(const Service service,
                       Service::Start({.devices = "cpu=512MiB"}));
  ASSERT_OK_AND_ASSIGN(
      const auto model,
      service.Allocate<char>(kBytes, {.kind = AllocationKind::kSpillable})
          .Get());
  const DeviceRef<char> first = model.Slice(0, 1);
  ASSERT_OK(service.Fill(first, 7).Get());
  {
    const internal::AddressLimit now = *internal::ReadAddressLimit();
    const LoweredLimit lower(RLIMIT_AS,
                             now.bytes - now.left_bytes + kBytes / 2);
    const auto refused =
        StatusIs(Code::kResourceExhausted,
                 AllOf(HasSubstr("536870912 bytes"), HasSubstr("ulimit -v")));
    EXPECT_THAT(service.Spill({first}).Get(), refused);
    EXPECT_THAT(service.Allocate<char>(1).Get(), refused);
  }
  EXPECT_EQ(service.device(0).MemoryStats().Get()->spill.host_bytes, 0);
  EXPECT_OK(service.Spill({first}).Get());
  ASSERT_OK_AND_ASSIGN(const Residency resident,
                       service.MakeResident({first}, {}).Get());
  EXPECT_EQ(*first.data(), 7);
}

TEST_F(AddressesTest, TheAddressLimitBoundsTheMemoryLimit) {
  const LoweredLimit lower(RLIMIT_AS, 2 * kGiB);
  EXPECT_LE(internal::ReadMemoryLimit().bytes, 2 * kGiB);
}

TEST_F(AddressesTest, ASimulatedDeviceTakesNoAddressSpace) {
  ASSERT_OK_AND_ASSIGN(const internal::Pool pool,
                       workload::CreateModelPool(80 * kGiB, 2 * kMiB));
  EXPECT_OK(pool.reservation_status(0));
}

}  // namespace
}  // namespace berth::test
