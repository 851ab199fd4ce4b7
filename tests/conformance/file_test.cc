// Copies from and to files.

#include <sys/stat.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "berth/metrics.h"
#include "conformance/conformance.h"
#include "support/scratch_folder.h"

namespace berth::test {
namespace {

class FileTest : public Conformance {
 protected:
  File WithPattern(size_t bytes, uint64_t seed) {
    return Must(
        File::Open(folder_.Write("in", AsString(Pattern(bytes, seed)))));
  }
  std::string PathOf(const char* name) const { return folder_.path() / name; }
  Bytes ContentsOf(const char* name) const {
    return AsBytes(ReadFile(PathOf(name)));
  }

 private:
  const ScratchFolder folder_;
};

TEST_F(FileTest, ReadsAndWritesAtAnyOffsetAndLength) {
  Start(1, 64 * kMiB);
  constexpr size_t kOffset = 14'291;
  for (const size_t bytes : {size_t{1}, size_t{70'001}, 9 * kMiB + 3}) {
    const Bytes all = Pattern(kOffset + bytes, bytes);
    const File in = WithPattern(all.size(), bytes);
    const File out = Must(File::Create(PathOf("out")));
    const DeviceRef<uint8_t> buffer = OnDevice(bytes);
    Future<void> read =
        service().Copy(buffer, in.Range<uint8_t>(kOffset, bytes));
    EXPECT_OK(service().Copy(out.Range<uint8_t>(0, bytes), buffer).Get());
    EXPECT_OK(read.Get());
    EXPECT_OK(out.Sync());
    EXPECT_EQ(Must(out.Size()), bytes);
    EXPECT_TRUE(SameBytes(Download(buffer), std::span(all).subspan(kOffset)));
    EXPECT_TRUE(SameBytes(ContentsOf("out"), std::span(all).subspan(kOffset)));
  }
}

TEST_F(FileTest, ARangeOfAnyTypeNeedsNoAlignment) {
  Start(1, 64 * kMiB);
  const File file = WithPattern(19, 1);
  const auto floats = Must(device().Allocate<float>(4));
  EXPECT_OK(
      service().Copy(floats, file.Range<uint8_t>(3, 16).As<float>()).Get());
  EXPECT_TRUE(SameBytes(Download(floats.As<uint8_t>()),
                        std::span<const uint8_t>(Pattern(19, 1)).subspan(3)));
}

TEST_F(FileTest, ScatteredBlocksGoToDiskAndBack) {
  Start(1, 64 * kMiB);
  for (const size_t block : {size_t{48}, size_t{4096}, size_t{20'000}}) {
    constexpr size_t kBlocks = 300;
    std::vector<size_t> slots(kBlocks);
    std::iota(slots.begin(), slots.end(), 0);
    // The first third stays in order, so that those blocks share system calls.
    std::shuffle(slots.begin() + kBlocks / 3, slots.end(), std::mt19937(block));
    std::vector<BlockMove> out, back;
    for (size_t i = 0; i < kBlocks; ++i) {
      out.push_back({.to = slots[i], .from = i});
      back.push_back({.to = i, .from = slots[i]});
    }
    const auto disk =
        Must(File::Create(PathOf("cache"))).Range<uint8_t>(0, kBlocks * block);
    const DeviceRef<uint8_t> cache = DevicePattern(disk.size(), block);
    const DeviceRef<uint8_t> restored = OnDevice(disk.size());
    EXPECT_OK(service()
                  .CopyMany(CopyList()
                                .AddBlocks(disk, cache, block, out)
                                .AddBlocks(restored, disk, block, back))
                  .Get());
    EXPECT_TRUE(HasPattern(restored, block));
    EXPECT_TRUE(SameBytes(
        std::span<const uint8_t>(ContentsOf("cache"))
            .subspan(slots.back() * block, block),
        std::span<const uint8_t>(Pattern(disk.size(), block)).last(block)));
  }
}

TEST_F(FileTest, CopiesKeepTheirOrderAcrossDevicesAndHandles) {
  Start(2, 64 * kMiB);
  constexpr size_t kBytes = 2 * kMiB;
  const auto written =
      Must(File::Create(PathOf("f"))).Range<uint8_t>(0, kBytes);
  const auto read = Must(File::Open(PathOf("f"))).Range<uint8_t>(0, kBytes);
  std::vector<DeviceRef<uint8_t>> sources, results;
  for (int i = 0; i < 12; ++i) {
    sources.push_back(DevicePattern(kBytes, i, /*index=*/i / 6));
    results.push_back(OnDevice(kBytes, /*index=*/i % 2));
  }
  std::vector<Future<void>> copies;
  for (size_t i = 0; i < sources.size(); ++i) {
    copies.push_back(service().Copy(written, sources[i]));
    copies.push_back(service().Copy(results[i], read));
  }
  EXPECT_OK(GetAll(copies));
  for (size_t i = 0; i < results.size(); ++i)
    EXPECT_TRUE(HasPattern(results[i], i)) << i;
}

TEST_F(FileTest, HostMemoryAndOtherFilesAreEndsToo) {
  Start(2, 64 * kMiB);
  constexpr size_t kBytes = 5 * kMiB + 1;
  const auto first = Must(File::Create(PathOf("a"))).Range<uint8_t>(0, kBytes);
  const auto second = Must(File::Create(PathOf("b"))).Range<uint8_t>(0, kBytes);
  const PinnedBuf<uint8_t> pinned = Pinned(kBytes);
  const HostBuf<uint8_t> pageable(kBytes);
  const DeviceRef<uint8_t> last = OnDevice(kBytes, 1);
  EXPECT_OK(service()
                .CopyMany(CopyList()
                              .Add(pinned, DevicePattern(kBytes, 7, 1))
                              .Add(first, pinned)
                              .Add(second, first)
                              .Add(pageable, second)
                              .Add(last, pageable))
                .Get());
  EXPECT_TRUE(HasPattern(last, 7));
  EXPECT_TRUE(SameBytes(ContentsOf("b"), Pattern(kBytes, 7)));
}

TEST_F(FileTest, AFailedReadNamesTheFileAndFailsNoOtherRequest) {
  Start(1, 64 * kMiB);
  const File file = WithPattern(1000, 3);
  std::vector<DeviceRef<uint8_t>> buffers(40);
  for (DeviceRef<uint8_t>& buffer : buffers) buffer = OnDevice(1000);
  // Small copies that are sent together share a staging chunk.
  std::vector<Future<void>> copies(buffers.size());
  for (size_t i = 0; i < buffers.size(); ++i)
    copies[i] = service().Copy(buffers[i], file.Range<uint8_t>(i % 2, 1000));
  for (size_t i = 0; i < buffers.size(); i += 2) {
    EXPECT_OK(copies[i].Get());
    EXPECT_TRUE(HasPattern(buffers[i], 3));
    EXPECT_THAT(
        copies[i + 1].Get(),
        StatusIs(Code::kOutOfRange,
                 AllOf(HasSubstr(PathOf("in")), HasSubstr("has 1000 bytes"))));
  }
}

TEST_F(FileTest, AnInputOutputErrorIsDataLossButLeavesTheDeviceHealthy) {
  Start(1, 64 * kMiB);
  // Reading this file at an address that is not mapped gives EIO.
  const absl::StatusOr<File> memory = File::Open("/proc/self/mem");
  if (!memory.ok()) GTEST_SKIP() << memory.status();
  EXPECT_THAT(
      service().Copy(OnDevice(4096), memory->Range<uint8_t>(0, 4096)).Get(),
      StatusIs(Code::kDataLoss, HasSubstr("/proc/self/mem: cannot read")));
  EXPECT_TRUE(HasPattern(DevicePattern(4096, 1), 1));
}

TEST_F(FileTest, AFailedWriteSaysWhy) {
  Start(1, 64 * kMiB);
  const DeviceRef<uint8_t> buffer = DevicePattern(kMiB, 1);
  const auto write = [&](const File& file) {
    return service().Copy(file.Range<uint8_t>(0, kMiB), buffer).Get();
  };
  EXPECT_THAT(write(Must(File::Open("/dev/full", File::Mode::kReadWrite))),
              StatusIs(Code::kResourceExhausted,
                       AllOf(HasSubstr("/dev/full"), HasSubstr("No space"))));
  EXPECT_THAT(write(WithPattern(10, 2)),
              StatusIs(Code::kInvalidArgument, HasSubstr("reading only")));
  EXPECT_TRUE(SameBytes(ContentsOf("in"), Pattern(10, 2)));
  EXPECT_OK(write(Must(File::Open(PathOf("in"), File::Mode::kReadWrite))));
  EXPECT_TRUE(SameBytes(ContentsOf("in"), Pattern(kMiB, 1)));
}

TEST_F(FileTest, RefusesWhatCannotBeReadAtAnOffset) {
  EXPECT_THAT(File::Open(PathOf("absent")),
              StatusIs(Code::kNotFound, HasSubstr(PathOf("absent"))));
  EXPECT_THAT(File::Open(PathOf(".")),
              StatusIs(Code::kInvalidArgument, HasSubstr("is a folder")));
  ASSERT_EQ(mkfifo(PathOf("pipe").c_str(), 0600), 0);
  EXPECT_THAT(File::Open(PathOf("pipe")),
              StatusIs(Code::kInvalidArgument, HasSubstr("is a pipe")));
  const File file = WithPattern(10, 1);
  EXPECT_THAT(file.Range<float>(0, SIZE_MAX / 2).status(),
              StatusIs(Code::kOutOfRange, HasSubstr("beyond the limit")));
  EXPECT_THAT(file.Range<float>(UINT64_MAX, 1).status(),
              StatusIs(Code::kOutOfRange));
}

TEST_F(FileTest, BytesAppearInTheMetrics) {
  Start(1, 64 * kMiB);
  const DeviceRef<uint8_t> buffer = OnDevice(1000);
  const File out = Must(File::Create(PathOf("out")));
  EXPECT_OK(service()
                .Copy(buffer, WithPattern(1000, 1).Range<uint8_t>(0, 1000))
                .Get());
  EXPECT_OK(
      service().Copy(out.Range<uint8_t>(0, 30), buffer.Slice(0, 30)).Get());
  EXPECT_THAT(PrometheusMetrics(service()),
              AllOf(HasSubstr("file_read_bytes_total{device=\"0\"} 1000\n"),
                    HasSubstr("file_written_bytes_total{device=\"0\"} 30\n")));
}

}  // namespace
}  // namespace berth::test
