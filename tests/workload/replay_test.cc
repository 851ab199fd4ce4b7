#include "workload/replay.h"

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "berth/policy.h"
#include "core/size.h"
#include "support/matchers.h"
#include "workload/payload.h"
#include "workload/read_text.h"
#include "workload/verifier.h"

namespace berth::workload {
namespace {

using ::berth::internal::kKiB;
using ::berth::internal::kMiB;
using ::berth::test::StatusIs;
using ::testing::FieldsAre;
using ::testing::Optional;

Service Start(const char* devices) {
  return Service::Start({.devices = devices}).value();
}

// Flips a bit in place, since a cpu device's memory is host memory.
void Corrupt(const Service& service, std::byte* address) {
  ASSERT_OK(service.device(0).Synchronize().Get());
  *address ^= std::byte{1};
}

TEST(VerifierTest, CountsEachCorruptedBufferOnce) {
  const Service service = Start("cpu=64MiB");
  ASSERT_OK_AND_ASSIGN(auto verifier,
                       Verifier<Service>::Create(service, 2 * kKiB));
  for (uint64_t id = 0; id < 4; ++id) {
    ASSERT_OK_AND_ASSIGN(const DeviceRef<std::byte> buffer,
                         service.Allocate<std::byte>(kMiB).Get());
    ASSERT_OK(verifier.Write(id, buffer));
    if (id == 1) Corrupt(service, buffer.data() + 5);
    if (id % 2 == 1) Corrupt(service, buffer.data() + kMiB - 1);
    ASSERT_OK(verifier.Check(id, buffer));
  }
  ASSERT_OK_AND_ASSIGN(const Verification result, verifier.Finish());
  EXPECT_EQ(result.bytes, 8 * kKiB);
  EXPECT_EQ(result.mismatches, 2);
  EXPECT_THAT(result.first_mismatch, Optional(FieldsAre(1, 0, 5)));
}

TEST(ReplayTest, CountsACorruptedPayload) {
  const Service service = Start("cpu=64MiB");
  // An empty heap hands out this address again.
  std::byte* first = service.Allocate<std::byte>(100).Get().value().data();
  const auto corrupt_after_arrival = [&](uint64_t done, uint64_t) {
    if (done == 1) Corrupt(service, first + 9);
  };
  ASSERT_OK_AND_ASSIGN(const ReplayReport report,
                       Replay(service, TraceOf("0,100,5\n1,100,5\n"),
                              {.on_progress = corrupt_after_arrival}));
  EXPECT_EQ(report.verification.mismatches, 1);
  EXPECT_THAT(report.verification.first_mismatch, Optional(FieldsAre(0, 0, 9)));
}

TEST(ReplayTest, PlacesVerifiesAndFreesEverything) {
  const Service service = Start("cpu=2x64MiB");
  ASSERT_OK_AND_ASSIGN(
      const ReplayReport report,
      Replay(service, TraceOf("0,40e6,10\n1,40e6,10\n20,1001,1\n")));
  EXPECT_EQ(report.placed, 3);
  EXPECT_EQ(report.rejected, 0);
  EXPECT_EQ(report.peak_live_bytes, 80'000'000);
  EXPECT_EQ(report.verification.bytes, 128 * kKiB + 1001);
  EXPECT_EQ(report.verification.mismatches, 0);
  ASSERT_EQ(report.devices.size(), 2);
  EXPECT_EQ(report.buffers_on[0] + report.buffers_on[1], 3);
  for (const DeviceReport& device : report.devices) {
    EXPECT_GE(device.memory.allocated_bytes.peak, 40'000'000);
    EXPECT_EQ(device.memory.allocated_bytes.current, 0);
  }
}

TEST(ReplayTest, CountsWhatHasNoRoomAsRejected) {
  const Service service = Start("cpu=64MiB");
  ASSERT_OK_AND_ASSIGN(
      const ReplayReport report,
      Replay(service, TraceOf("0,40e6,10\n1,50e6,1\n2,1e19,1\n")));
  EXPECT_EQ(report.placed, 1);
  EXPECT_EQ(report.rejected, 2);
  EXPECT_EQ(report.peak_live_bytes, 40'000'000);
}

// Each buffer is larger than the ring of slots, and needs the memory that the
// one before it is still being downloaded from.
TEST(ReplayTest, ChecksWholeBuffersBackToBack) {
  const Service service = Start("cpu=64MiB");
  ASSERT_OK_AND_ASSIGN(const ReplayReport report,
                       Replay(service, TraceOf("0,40000001,5\n5,40000002,0\n"),
                              {.payload_bytes = kWholeBuffer}));
  EXPECT_EQ(report.rejected, 0);
  EXPECT_EQ(report.verification.bytes, 80'000'003);
  EXPECT_EQ(report.verification.mismatches, 0);
}

TEST(ReplayTest, PlacesRequestsOfNoBytes) {
  const Service service = Start("cpu=64MiB");
  ASSERT_OK_AND_ASSIGN(const ReplayReport report,
                       Replay(service, TraceOf("0,0,0\n0,0,5\n")));
  EXPECT_EQ(report.placed, 2);
  EXPECT_EQ(report.buffers_on[0], 2);
  EXPECT_EQ(report.verification.bytes, 0);
}

TEST(ReplayTest, PassesHintsToThePolicy) {
  struct Spy final : Policy {
    void Observe(const PlacementRequest& request) override {
      seen = {request.affinity_key, request.priority};
      tenant = request.tenant;
    }
    double Score(const PlacementRequest&, const Candidate&) const override {
      return 0;
    }
    std::pair<std::optional<uint64_t>, int> seen;
    std::string tenant;
  };
  const auto spy = std::make_shared<Spy>();
  ASSERT_OK_AND_ASSIGN(
      const Service service,
      Service::Start({.devices = "cpu=2x64MiB", .custom_policy = spy}));
  ASSERT_OK(
      Replay(service, *ReadText("arrival_us,bytes,duration_us,affinity_key,"
                                "priority,tenant\n0,1,1,7,-2,ads\n")));
  EXPECT_THAT(spy->seen, FieldsAre(Optional(7), -2));
  EXPECT_EQ(spy->tenant, "ads");
}

TEST(ReplayTest, PlacesAndVerifiesGroups) {
  const Service service = Start("cpu=2x128MiB");
  ASSERT_OK_AND_ASSIGN(
      const ReplayReport report,
      Replay(service, *ReadText("num_gpu,gpu_milli,creation_time,deletion_"
                                "time\n2,1,0,1\n3,1,5,6\n")));
  EXPECT_EQ(report.rejected, 1);
  EXPECT_THAT(report.buffers_on, testing::ElementsAre(1, 1));
  EXPECT_EQ(report.verification.bytes, 128 * kKiB);
  EXPECT_EQ(report.verification.mismatches, 0);
}

// The device has room for only one of these buffers at a time.
TEST(ReplayTest, ClientsGoOnFreeingWhileTheirRequestsWait) {
  const Trace trace =
      TraceOf("0,40e6,2e3\n1,40e6,2e3\n2,40e6,2e3\n3,40e6,2e3\n");
  for (const uint64_t clients : {1, 3, 8}) {
    ASSERT_OK_AND_ASSIGN(const ReplayReport report,
                         Replay(Start("cpu=64MiB"), trace,
                                {.speed = 2,
                                 .clients = clients,
                                 .wait = absl::InfiniteDuration()}));
    EXPECT_EQ(report.placed, 4);
    EXPECT_EQ(report.peak_live_bytes, 40'000'000);
    EXPECT_EQ(report.verification.bytes, 4 * 64 * kKiB);
    EXPECT_EQ(report.verification.mismatches, 0);
  }
}

TEST(ReplayTest, EndsOnAnyOtherFailure) {
  Service service = Start("cpu=64MiB");
  const auto shut_down = [&](uint64_t, uint64_t) { service.Shutdown(); };
  EXPECT_THAT(
      Replay(service, TraceOf("0,1,5\n1,1,5\n"), {.on_progress = shut_down}),
      StatusIs(absl::StatusCode::kFailedPrecondition));
}

}  // namespace
}  // namespace berth::workload
