#include "berth/dlpack.h"

#include <array>
#include <atomic>
#include <complex>
#include <cstdint>
#include <future>
#include <span>
#include <thread>
#include <tuple>
#include <vector>

#include "berth/sharing.h"
#include "support/service_test.h"

namespace berth::test {
namespace {

using testing::ElementsAre;

class DLPackTest : public ServiceTest {
 protected:
  void SetUp() override { StartWith({.devices = "cpu=16MiB"}); }

  // Another library's 2x3 tensor, which starts at its second value.
  DLPackTensor Foreign() {
    managed_ = {.dl_tensor = tensor_,
                .manager_ctx = &deleted_,
                .deleter = [](DLManagedTensor* self) {
                  ++*static_cast<int*>(self->manager_ctx);
                }};
    return DLPackTensor(&managed_);
  }

  void ExpectRefusal(const char* text) {
    deleted_ = 0;
    EXPECT_THAT(FromDLPack<float>(device(), Foreign()),
                StatusIs(Code::kInvalidArgument, HasSubstr(text)));
    EXPECT_EQ(deleted_, 1);
    tensor_ = good_;
  }

  template <typename T>
  std::tuple<int, int> ExportedType() {
    const DLPackTensor tensor = Must(ToDLPack(HostBuf<T>(1), {}));
    return {tensor->dl_tensor.dtype.code, tensor->dl_tensor.dtype.bits};
  }

  std::array<float, 7> values_ = {0, 1, 2, 3, 4, 5, 6};
  std::array<int64_t, 2> shape_ = {2, 3};
  const DLTensor good_ = {.data = values_.data(),
                          .device = {kDLCPU, 0},
                          .ndim = 2,
                          .dtype = {kDLFloat, 32, 1},
                          .shape = shape_.data(),
                          .strides = nullptr,
                          .byte_offset = sizeof(float)};
  DLTensor tensor_ = good_;
  DLManagedTensor managed_ = {};
  int deleted_ = 0;
};

TEST_F(DLPackTest, AnExportDescribesAndHoldsTheBuffer) {
  DeviceRef<float> buffer = Must(device().Allocate<float>(30));
  const float* const data = buffer.data() + 6;
  ASSERT_OK_AND_ASSIGN(DLPackTensor exported,
                       ToDLPack(service(), buffer.Slice(6, 24), {2, 3, 4}));
  buffer = {};

  const DLTensor& tensor = exported->dl_tensor;
  EXPECT_EQ(tensor.data, data);
  EXPECT_EQ(tensor.device.device_type, kDLCPU);
  ASSERT_EQ(tensor.ndim, 3);
  EXPECT_THAT(std::vector(tensor.shape, tensor.shape + 3),
              ElementsAre(2, 3, 4));
  EXPECT_THAT(std::vector(tensor.strides, tensor.strides + 3),
              ElementsAre(12, 4, 1));
  EXPECT_EQ(DeviceStats().buffers.current, 1);
  exported.reset();
  EXPECT_EQ(DeviceStats().buffers.current, 0);
}

TEST_F(DLPackTest, ElementTypesHaveDLPacksCodes) {
  EXPECT_EQ(ExportedType<int64_t>(), std::tuple(kDLInt, 64));
  EXPECT_EQ(ExportedType<uint8_t>(), std::tuple(kDLUInt, 8));
  EXPECT_EQ(ExportedType<Half>(), std::tuple(kDLFloat, 16));
  EXPECT_EQ(ExportedType<BFloat16>(), std::tuple(kDLBfloat, 16));
  EXPECT_EQ(ExportedType<std::complex<double>>(), std::tuple(kDLComplex, 128));
}

TEST_F(DLPackTest, ABadExportSaysWhy) {
  const DeviceRef<uint8_t> buffer = OnDevice(6);
  EXPECT_THAT(
      ToDLPack(service(), buffer, {2, 4}),
      StatusIs(Code::kInvalidArgument,
               "the shape [2, 4] has 8 elements, and the buffer has 6"));
  EXPECT_THAT(ToDLPack(service(), buffer, {-2, -3}),
              StatusIs(Code::kInvalidArgument, HasSubstr("negative")));
  EXPECT_THAT(ToDLPack(service(), buffer.Slice(5, 2), {2}),
              StatusIs(Code::kOutOfRange));
  const Service other = Must(Service::Start({.devices = "cpu=16MiB"}));
  EXPECT_THAT(ToDLPack(other, buffer, {6}),
              StatusIs(Code::kInvalidArgument, HasSubstr("another service")));
}

TEST_F(DLPackTest, AnImportSharesTheMemoryUntilItsLastHandleGoes) {
  ASSERT_OK_AND_ASSIGN(auto imported, FromDLPack<float>(device(), Foreign()));
  EXPECT_EQ(imported.data.data(), &values_[1]);
  EXPECT_THAT(imported.shape, ElementsAre(2, 3));

  const HostBuf<float> copy(6);
  ASSERT_OK(service().Copy(copy, imported.data).Get());
  EXPECT_THAT(copy, ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_EQ(deleted_, 0);
  imported.data = {};
  EXPECT_EQ(deleted_, 1);
}

TEST_F(DLPackTest, PinnedMemoryMakesARoundTrip) {
  const PinnedBuf<uint8_t> pinned = Pinned(12);
  ASSERT_OK_AND_ASSIGN(const auto back, FromDLPack<const uint8_t>(
                                            Must(ToDLPack(pinned, {3, 4}))));
  EXPECT_EQ(back.data.data(), pinned.data());
  EXPECT_EQ(back.data.size(), 12);
}

TEST_F(DLPackTest, StridesOfEmptyTensorsAndUnitAxesAreIgnored) {
  std::array<int64_t, 2> strides = {99, 1};
  tensor_.strides = strides.data();
  shape_ = {1, 3};
  EXPECT_EQ(Must(FromDLPack<float>(Foreign())).data.size(), 3);
  shape_ = {2, 0};
  EXPECT_EQ(Must(FromDLPack<float>(Foreign())).data.size(), 0);
}

TEST_F(DLPackTest, ABadImportSaysWhyAndReleasesTheTensor) {
  tensor_.dtype = {kDLInt, 16, 4};
  ExpectRefusal("holds int16x4, not float32");
  tensor_.device = {kDLCUDA, 2};
  ExpectRefusal("is in cuda:2, not in host memory");
  std::array<int64_t, 2> transposed = {1, 2};
  tensor_.strides = transposed.data();
  ExpectRefusal("shape [2, 3] has strides [1, 2], not [3, 1]");
  tensor_.byte_offset = 1;
  ExpectRefusal("not aligned to 4 bytes");
  tensor_.data = nullptr;
  ExpectRefusal("6 elements and no data");
  tensor_.ndim = -1;
  ExpectRefusal("-1 dimensions");
  shape_ = {int64_t{1} << 40, int64_t{1} << 40};
  ExpectRefusal("too large");
  EXPECT_THAT(FromDLPack<float>(nullptr), StatusIs(Code::kInvalidArgument));
}

#ifdef DLPACK_MAJOR_VERSION

TEST_F(DLPackTest, AVersionedTensorKeepsItsReadOnlyFlag) {
  const DeviceRef<const uint8_t> constant = OnDevice(6);
  const auto read_only = [&] {
    return Must(ToDLPackVersioned(service(), constant, {2, 3}));
  };
  EXPECT_EQ(read_only()->version.major, 1);
  EXPECT_EQ(read_only()->flags, DLPACK_FLAG_BITMASK_READ_ONLY);
  EXPECT_THAT(FromDLPackVersioned<uint8_t>(device(), read_only()),
              StatusIs(Code::kInvalidArgument, HasSubstr("read-only")));
  ASSERT_OK_AND_ASSIGN(const auto back, FromDLPackVersioned<const uint8_t>(
                                            device(), read_only()));
  EXPECT_EQ(back.data.data(), constant.data());
  EXPECT_THAT(back.shape, ElementsAre(2, 3));

  const PinnedBuf<uint8_t> pinned = Pinned(4);
  EXPECT_EQ(
      Must(FromDLPackVersioned<uint8_t>(Must(ToDLPackVersioned(pinned, {4}))))
          .data.data(),
      pinned.data());
}

TEST_F(DLPackTest, AnotherMajorVersionIsRefusedAndReleased) {
  DLPackVersionedTensor tensor =
      Must(ToDLPackVersioned(service(), OnDevice(6), {6}));
  tensor->version.major = 2;
  EXPECT_THAT(FromDLPackVersioned<uint8_t>(std::move(tensor)),
              StatusIs(Code::kInvalidArgument, HasSubstr("version 2")));
  EXPECT_EQ(DeviceStats().buffers.current, 0);
}

#endif  // DLPACK_MAJOR_VERSION

TEST_F(DLPackTest, ATensorKeepsASpillableBufferResident) {
  constexpr int64_t kBytes = 12 * kMiB;
  constexpr AllocateOptions kSpillable = {.kind = AllocationKind::kSpillable};
  const auto first = Must(service().Allocate<uint8_t>(kBytes, kSpillable));
  ASSERT_OK(service().Fill(first, 7).Get());
  const auto second = Must(service().Allocate<uint8_t>(kBytes, kSpillable));
  DLPackTensor tensor = Must(ToDLPack(service(), first, {kBytes}));
  EXPECT_EQ(first.data()[0], 7);
  EXPECT_THAT(ToDLPack(service(), second, {kBytes}),
              StatusIs(Code::kResourceExhausted));

  // The holder of the pages can export them again while another request waits.
  Future<Residency> waiting =
      service().MakeResident({second}, {}, {.wait = kLongWait});
  EXPECT_FALSE(waiting.WaitFor(absl::Milliseconds(10)));
  EXPECT_OK(ToDLPack(service(), first, {kBytes}));
  tensor.reset();
  EXPECT_OK(waiting.Get());
}

// Exports a buffer while a copy is pending. The copy starts only once the
// export is waiting for it, or has returned.
class PendingCopyTest : public DLPackTest {
 protected:
  template <typename To, typename From, typename Export>
  void WithPendingCopy(const To& to, const From& from, Export export_buffer) {
    const Stream stream = Must(Stream::Create(device()));
    std::promise<void> go;
    ASSERT_OK(stream.Call([wait = go.get_future()] { wait.wait(); }));
    Future<void> copy = service().Copy(to, from, {.after = stream});
    std::atomic<bool> returned = false;
    const std::jthread finisher([&] {
      EXPECT_TRUE(Eventually(
          [&] { return returned || device().Health().load.queue_depth > 1; }));
      go.set_value();
    });
    export_buffer();
    returned = true;
    EXPECT_OK(copy.Get());
  }

  static std::span<uint8_t> BytesOf(const DLPackTensor& tensor) {
    return {static_cast<uint8_t*>(tensor->dl_tensor.data), 64};
  }
};

TEST_F(PendingCopyTest, TheConsumerSeesAnUpload) {
  const DeviceRef<uint8_t> buffer = DevicePattern(64, 1);
  WithPendingCopy(buffer, PinnedPattern(64, 2), [&] {
    EXPECT_TRUE(SameBytes(BytesOf(Must(ToDLPack(service(), buffer, {64}))),
                          Pattern(64, 2)));
  });
}

TEST_F(PendingCopyTest, TheConsumerSeesADownload) {
  const auto check = [&](const auto& host, uint64_t seed) {
    WithPendingCopy(host, DevicePattern(64, seed), [&] {
      EXPECT_TRUE(
          SameBytes(BytesOf(Must(ToDLPack(host, {64}))), Pattern(64, seed)));
    });
  };
  Bytes own(64);
  check(PinnedPattern(64, 1), 2);
  check(HostBuf<uint8_t>(64), 3);
  check(HostBuf<uint8_t>::Borrow(own), 4);
}

TEST_F(PendingCopyTest, TheConsumersWritesDoNotReachAnEarlierCopy) {
  const DeviceRef<uint8_t> buffer = DevicePattern(64, 1);
  const PinnedBuf<uint8_t> host = Pinned(64);
  WithPendingCopy(host, buffer, [&] {
    ++BytesOf(Must(ToDLPack(service(), buffer, {64})))[0];
  });
  EXPECT_TRUE(SameBytes(host, Pattern(64, 1)));
}

TEST_F(PendingCopyTest, AnImporterOfADescriptorSeesAnUpload) {
  const DeviceRef<uint8_t> buffer = Must(
      device().Allocate<uint8_t>(64, {.kind = AllocationKind::kShareable}));
  WithPendingCopy(buffer, PinnedPattern(64, 2), [&] {
    const auto imported = Must(
        ImportBuffer<uint8_t>(device(), Must(ExportBuffer(buffer)).get(), 64));
    EXPECT_TRUE(SameBytes(std::span(imported.data(), 64), Pattern(64, 2)));
  });
}

TEST_F(DLPackTest, AnExportDoesNotWaitForCopiesOfOtherBytes) {
  const DeviceRef<uint8_t> buffer = OnDevice(128);
  const Stream stream = Must(Stream::Create(device()));
  std::promise<void> go;
  ASSERT_OK(stream.Call([wait = go.get_future()] { wait.wait(); }));
  Future<void> copy =
      service().Copy(buffer.Slice(0, 64), Pinned(64), {.after = stream});
  EXPECT_OK(ToDLPack(service(), buffer.Slice(64, 64), {64}));
  go.set_value();
  EXPECT_OK(copy.Get());
}

TEST_F(DLPackTest, ALaunchCanExportItsOwnBuffer) {
  const DeviceRef<uint8_t> buffer = OnDevice(64);
  const auto launch = [&](const Stream& /*stream*/) {
    return ToDLPack(service(), buffer, {64}).status();
  };
  EXPECT_OK(device().Submit(launch, {}, {buffer}).Get());
}

TEST_F(DLPackTest, ABufferCanBeExportedAfterShutdown) {
  const DeviceRef<uint8_t> buffer = OnDevice(6);
  service().Shutdown();
  EXPECT_EQ(Must(ToDLPack(service(), buffer, {6}))->dl_tensor.data,
            buffer.data());
}

}  // namespace
}  // namespace berth::test
