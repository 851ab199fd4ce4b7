// Many threads that keep more spillable buffers in use than fit.

#include <algorithm>
#include <random>
#include <vector>

#include "support/service_test.h"
#ifdef BERTH_HAS_FAKE_CUDA
#include "reliability/fake_gpus.h"
#endif

namespace berth::test {
namespace {

constexpr int kThreads = 6;
constexpr uint64_t kSharedSeed = 1000;

// One thread's buffer, and the bytes that it should have.
class SpillingClient {
 public:
  SpillingClient(const Service& service, DeviceRef<uint8_t> shared, int index)
      : service_(service), shared_(std::move(shared)), random_(index) {
    Replace();
  }

  void Act() {
    const size_t offset = random_() % own_.size();
    const size_t bytes = 1 + random_() % std::min(own_.size() - offset, kMiB);
    const DeviceRef<uint8_t> slice = own_.Slice(offset, bytes);
    const std::span expected(&expected_[offset], bytes);
    switch (random_() % 8) {
      case 0:
        return Replace();
      case 1:
        return service_.Spill({random_() % 2 == 0 ? own_ : shared_}).Detach();
      case 2:
        std::ranges::fill(expected, 0);
        return service_.Discard({slice}).Detach();
      case 3:
        FillPattern(expected, random_());
        return service_
            .Copy(slice, HostBuf(Bytes(expected.begin(), expected.end())))
            .Detach();
      case 4:
        return Check(slice, expected);
      case 5:
        EXPECT_OK(service_.device(own_.device())
                      .Submit([](const Stream&) {}, {}, {slice})
                      .Get());
        return;
      default:
        return CheckUnderResidency(slice, expected);
    }
  }

  void CheckAll() { Check(own_, expected_); }

 private:
  void Replace() {
    own_ = Must(service_.Allocate<uint8_t>(
        shared_.size(), {.wait = kLongWait,
                         .zeroed = true,
                         .kind = AllocationKind::kSpillable}));
    expected_.assign(own_.size(), 0);
  }

  void Check(const DeviceRef<uint8_t>& buffer,
             std::span<const uint8_t> expected) {
    const HostBuf<uint8_t> host(buffer.size());
    EXPECT_OK(service_.Copy(host, buffer).Get());
    EXPECT_TRUE(SameBytes(host, expected));
  }

  // Reads the device's memory at data() itself, as a kernel would.
  void CheckUnderResidency(const DeviceRef<uint8_t>& slice,
                           std::span<const uint8_t> expected) {
    Future<Residency> future =
        service_.MakeResident({shared_}, {slice}, {.wait = kLongWait});
    if (random_() % 4 == 0) future.Cancel();
    const absl::StatusOr<Residency> resident = future.Get();
    if (absl::IsCancelled(resident.status())) return;
    ASSERT_OK(resident);
    const auto at_data = [&](const DeviceRef<uint8_t>& buffer) {
      return service_.device(buffer.device())
          .Wrap(buffer.data(), buffer.size());
    };
    Check(at_data(slice), expected);
    Check(at_data(shared_.Slice(0, 4096)), Pattern(4096, kSharedSeed));
  }

  const Service& service_;
  const DeviceRef<uint8_t> shared_;
  std::mt19937_64 random_;
  DeviceRef<uint8_t> own_;
  Bytes expected_;
};

// Each of the two `devices` has room for two buffers of `buffer_bytes`.
void RunSpillingClients(const std::string& devices, size_t buffer_bytes,
                        int actions) {
  const Service service = Must(Service::Start({.devices = devices}));
  const auto shared = Must(service.Allocate<uint8_t>(
      buffer_bytes, {.kind = AllocationKind::kSpillable}));
  ASSERT_OK(
      service.Copy(shared, HostBuf(Pattern(buffer_bytes, kSharedSeed))).Get());
  OnThreads(kThreads, [&](int index) {
    SpillingClient client(service, shared, index);
    for (int i = 0; i < actions; ++i) client.Act();
    client.CheckAll();
  });
  EXPECT_GT(Must(service.device(0).MemoryStats()).spill.moves_in, 0);
}

TEST(StressTest, SpillingOnTheCpuLosesNoByte) {
  RunSpillingClients("cpu=2x512KiB", 256 * kKiB, /*actions=*/300);
}

#ifdef BERTH_HAS_FAKE_CUDA

TEST(StressTest, SpillingOnGpusLosesNoByte) {
  ResetFakeGpus({});
  RunSpillingClients("cuda:0=8MiB,cuda:1=8MiB", 4 * kMiB, /*actions=*/60);
  EXPECT_EQ(Leaks(), fake_cuda::Usage{});
}

#endif  // BERTH_HAS_FAKE_CUDA

}  // namespace
}  // namespace berth::test
