// Strided copies: CopyList::AddRows.

#include <algorithm>
#include <variant>

#include "conformance/conformance.h"
#include "support/scratch_folder.h"

namespace berth::test {
namespace {

struct RowsShape {
  size_t to_pitch;
  size_t from_pitch;
  size_t width;
  size_t rows;
};

void CopyRowsInModel(uint8_t* to, const uint8_t* from, const RowsShape& shape) {
  for (size_t row = 0; row < shape.rows; ++row) {
    std::copy_n(from + row * shape.from_pitch, shape.width,
                to + row * shape.to_pitch);
  }
}

class RowsTest : public Conformance {
 protected:
  using End =
      std::variant<DeviceRef<uint8_t>, HostBuf<uint8_t>, FileRange<uint8_t>>;
  // Two devices, pinned and pageable memory, and a file.
  static constexpr int kKindsOfEnd = 5;

  End EndWithPattern(int kind, size_t bytes, uint64_t seed) {
    if (kind < 2) return DevicePattern(bytes, seed, kind);
    if (kind == 2) return HostBuf(PinnedPattern(bytes, seed));
    if (kind == 3) return HostBuf(Pattern(bytes, seed));
    const std::string path =
        folder_.Write(absl::StrCat(seed), AsString(Pattern(bytes, seed)));
    return Must(File::Open(path, File::Mode::kReadWrite))
        .Range<uint8_t>(0, bytes);
  }

  template <typename To, typename From>
  void ExpectRowsArrive(const To& to, const From& from,
                        const RowsShape& shape) {
    if constexpr (internal::SourceFor<From, To>) {
      CopyList list;
      list.AddRows(to, shape.to_pitch, from, shape.from_pitch, shape.width,
                   shape.rows);
      EXPECT_EQ(list.size(), 1);
      const DeviceRef<uint8_t> result = OnDevice(to.size());
      EXPECT_OK(service().CopyMany(std::move(list.Add(result, to))).Get());
      Bytes expected = Pattern(to.size(), 1);
      CopyRowsInModel(expected.data(), Pattern(from.size(), 2).data(), shape);
      EXPECT_TRUE(SameBytes(Download(result), expected));
    }
  }

  void ExpectRowsArriveBetweenAllEnds(const RowsShape& shape) {
    for (int kinds = 0; kinds < kKindsOfEnd * kKindsOfEnd; ++kinds) {
      SCOPED_TRACE(absl::StrCat("to kind ", kinds / kKindsOfEnd, " from kind ",
                                kinds % kKindsOfEnd));
      // The last row needs no gap after it.
      const size_t more = shape.rows - 1;
      std::visit([&](const auto& to,
                     const auto& from) { ExpectRowsArrive(to, from, shape); },
                 EndWithPattern(kinds / kKindsOfEnd,
                                more * shape.to_pitch + shape.width, 1),
                 EndWithPattern(kinds % kKindsOfEnd,
                                more * shape.from_pitch + shape.width, 2));
    }
  }

 private:
  const ScratchFolder folder_;
};

TEST_F(RowsTest, GathersMoreRowsThanFitInOneBatch) {
  Start(2, 64 * kMiB);
  ExpectRowsArriveBetweenAllEnds(
      {.to_pitch = 13, .from_pitch = 104, .width = 13, .rows = 2500});
}

TEST_F(RowsTest, ScattersRowsAndLeavesTheGapsAlone) {
  Start(2, 64 * kMiB);
  ExpectRowsArriveBetweenAllEnds(
      {.to_pitch = 9000, .from_pitch = 100, .width = 100, .rows = 30});
}

TEST_F(RowsTest, CopiesRowsThatSpanStagingChunks) {
  Start(2, 64 * kMiB);
  ExpectRowsArriveBetweenAllEnds({.to_pitch = 300'007,
                                  .from_pitch = 300'100,
                                  .width = 300'001,
                                  .rows = 3});
}

TEST_F(RowsTest, CountsInElementsAndAllowsInterleavedColumns) {
  Start(1, 64 * kMiB);
  const DeviceRef<uint8_t> bytes = DevicePattern(4 * 10 * 50, 1);
  const DeviceRef<float> matrix = bytes.As<float>();
  const auto copy_columns = [&](size_t to) {
    return service()
        .CopyMany(CopyList().AddRows(matrix.Slice(to, matrix.size() - to), 10,
                                     matrix, 10, /*width=*/3, /*rows=*/49))
        .Get();
  };
  EXPECT_OK(copy_columns(3));
  // These reach into the source's own row, and into its next row.
  for (const size_t to : {2, 8}) {
    EXPECT_THAT(copy_columns(to),
                StatusIs(Code::kInvalidArgument, HasSubstr("overlap")));
  }
  Bytes expected = Pattern(bytes.size(), 1);
  CopyRowsInModel(&expected[12], expected.data(), {40, 40, 12, 49});
  EXPECT_TRUE(SameBytes(Download(bytes), expected));
}

TEST_F(RowsTest, RefusesRowsThatDoNotFit) {
  Start(1, 64 * kMiB);
  const DeviceRef<uint8_t> to = OnDevice(100);
  const HostBuf<uint8_t> from(200);
  const auto status_of = [&](const RowsShape& shape) {
    return CopyList()
        .Add(to, from.Slice(0, 100))
        .AddRows(to, shape.to_pitch, from, shape.from_pitch, shape.width,
                 shape.rows)
        .status();
  };
  EXPECT_OK(status_of({10, 21, 10, 10}));
  EXPECT_OK(status_of({10, 20, 10, 0}));
  EXPECT_OK(status_of({10, 20, 0, 1000}));
  EXPECT_THAT(status_of({10, 22, 10, 10}),
              StatusIs(Code::kOutOfRange,
                       AllOf(HasSubstr("entry 1"), HasSubstr("source's 200"))));
  EXPECT_THAT(status_of({SIZE_MAX / 2 + 1, 20, 10, 3}),
              StatusIs(Code::kOutOfRange, HasSubstr("destination's 100")));
  EXPECT_THAT(
      status_of({9, 20, 10, 2}),
      StatusIs(Code::kInvalidArgument, HasSubstr("less than the width")));
}

}  // namespace
}  // namespace berth::test
