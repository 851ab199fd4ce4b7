#include "berth/service.h"
#include "core/size.h"
#include "service/device_list.h"
#include "support/matchers.h"

namespace berth::internal {
namespace {

using test::StatusIs;
using testing::HasSubstr;

auto IsInvalid(const char* text) {
  return StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr(text));
}

TEST(DeviceListTest, ParsesEveryFormOfEntry) {
  EXPECT_THAT(*ParseDeviceList(
                  "cuda, CUDA:2 ,cuda:0=20GiB,cuda:1=4x8GiB,cpu = 2 x 1.5g"),
              testing::ElementsAre(DeviceEntry{"cuda"}, DeviceEntry{"cuda", 2},
                                   DeviceEntry{"cuda", 0, 1, 20 * kGiB},
                                   DeviceEntry{"cuda", 1, 4, 8 * kGiB},
                                   DeviceEntry{"cpu", {}, 2, 1536 * kMiB}));
}

TEST(DeviceListTest, AParseErrorNamesTheEntryAndTheCause) {
  EXPECT_THAT(ParseDeviceList(""),
              IsInvalid("entry 1, \"\": expected BACKEND"));
  EXPECT_THAT(ParseDeviceList("cpu,"), IsInvalid("entry 2"));
  EXPECT_THAT(ParseDeviceList("cpu,auto"), IsInvalid("stand alone"));
  EXPECT_THAT(ParseDeviceList("cuda:-1"), IsInvalid("index must be"));
  EXPECT_THAT(ParseDeviceList("cpu=0x1GiB"), IsInvalid("from 1 to 256"));
  EXPECT_THAT(ParseDeviceList("cpu=2x"), IsInvalid("not a number"));
  EXPECT_THAT(ParseDeviceList("cpu=1\n2"), IsInvalid("cpu=1\\n2"));
}

TEST(OptionsTest, InvalidOptionsAreRefusedByName) {
  const auto start = [](Options options, const char* devices = "cpu=8MiB") {
    options.devices = devices;
    return Service::Start(options).status();
  };
  EXPECT_THAT(start({}, "tpu"), IsInvalid("no back end \"tpu\""));
  EXPECT_THAT(start({}, "cpu:1"), IsInvalid("no cpu:1"));
  EXPECT_THAT(start({}, "cpu=0"), IsInvalid("a size of 0 bytes"));
  EXPECT_THAT(start({}, "cpu=100TiB"), IsInvalid("16 TiB"));
  EXPECT_THAT(start({}, "cpu=256x1MiB,cpu"), IsInvalid("more than 256"));
  EXPECT_THAT(start({.policy = "fastest"}), IsInvalid("no policy \"fastest\""));
  EXPECT_THAT(start({.max_pinned_bytes = 1}), IsInvalid("pinned memory"));
  EXPECT_THAT(start({.max_spilled_bytes = uint64_t{1} << 60}),
              IsInvalid("max_spilled_bytes: 1152921504606846976 bytes"));
  EXPECT_THAT(start({.max_queued_requests = 0}),
              IsInvalid("max_queued_requests is 0"));
  EXPECT_THAT(start({.staging_threads = -1}),
              IsInvalid("staging_threads is -1"));
  EXPECT_THAT(start({.prefill_device_bytes = kGiB}),
              IsInvalid("prefill 1073741824"));
}

TEST(OptionsTest, DevicesHaveTheSizesAskedFor) {
  ASSERT_OK_AND_ASSIGN(Service first,
                       Service::Start({.devices = "cpu=2x8GiB,cpu=24GiB"}));
  const Service service = std::move(first);
  ASSERT_EQ(service.device_count(), 3);
  EXPECT_EQ(service.device(1).Stats().Get()->total_bytes, 8 * kGiB);
  EXPECT_EQ(service.device(2).Stats().Get()->total_bytes, 24 * kGiB);
  EXPECT_EQ(service.device(3).properties().backend, "");
}

}  // namespace
}  // namespace berth::internal
