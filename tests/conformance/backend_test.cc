// The back-end interface itself, below the actors.

#include <algorithm>
#include <array>
#include <random>

#include "conformance/conformance.h"

namespace berth::test {
namespace {

using internal::Batch;
using internal::Direction;
using internal::Piece;
using internal::Route;

class BackendTest : public Conformance,
                    public testing::WithParamInterface<Route> {
 protected:
  static constexpr size_t kBytes = 2 * kMiB;

  void Open() {
    processor_ = Must(backend().Open(std::array{0}, {})).front();
    // The copy kernel must work on every CUDA GPU, unless it was switched off,
    // and wherever OpenCL kernels can access host memory.
    const Capabilities& can = processor_->properties().capabilities;
    const auto off = can.off_reasons.find("copy_kernel");
    if (off != can.off_reasons.end()) {
      EXPECT_THAT(off->second,
                  testing::AnyOf(HasSubstr("BERTH_CUDA_DISABLE lists"),
                                 HasSubstr("no host memory that kernels")));
    } else {
      EXPECT_EQ(can.copy_kernel,
                BackendName() == "cuda" || BackendName() == "opencl");
    }
    queue_ = Must(processor_->CreateQueue({.kernel = true}));
    host_ = Must(processor_->pinned_memory()->AllocateSlab(kBytes));
    device_ = Must(processor_->device_memory()->AllocateSlab(kBytes));
  }

  void Run(Direction direction, std::span<const Piece> pieces, Route route) {
    ASSERT_OK(
        queue_->Submit({direction, route, pieces, nullptr, /*insist=*/true}));
    ASSERT_TRUE(Eventually([this] { return Must(queue_->Retire()) == 1; }));
  }
  void RunOne(Direction direction, Piece piece) {
    Run(direction, {&piece, 1}, Route::kLoop);
  }

  internal::Processor& processor() { return *processor_; }
  std::byte* host() { return host_->data(); }
  std::byte* on_device() { return device_->data(); }
  std::span<uint8_t> host_bytes() {
    return {reinterpret_cast<uint8_t*>(host()), kBytes};
  }

 private:
  std::shared_ptr<internal::Processor> processor_;
  std::unique_ptr<internal::Region> host_;
  std::unique_ptr<internal::Region> device_;
  std::unique_ptr<internal::CopyQueue> queue_;
};

TEST_P(BackendTest, CopiesAnySizeAtAnyAlignmentAndWritesNoOtherByte) {
  Open();
  const Bytes source = Pattern(kBytes, 1);
  std::copy(source.begin(), source.end(), host_bytes().begin());
  RunOne(Direction::kZero, {on_device(), nullptr, kBytes});

  std::mt19937 random(2);
  constexpr std::array<size_t, 10> kSizes = {1,  2,    15,   16,   17,
                                             63, 4095, 4096, 4097, 9001};
  std::vector<Piece> pieces;
  Bytes expected(kBytes);
  for (size_t slot = 0; slot < 200; ++slot) {
    const size_t to = slot * 10240 + slot / kSizes.size();
    const size_t from = random() % (kBytes / 2);
    const size_t bytes = kSizes[slot % kSizes.size()];
    pieces.push_back({on_device() + to, host() + from, bytes});
    std::copy_n(&source[from], bytes, &expected[to]);
  }
  Run(Direction::kUp, pieces, GetParam());
  RunOne(Direction::kDown, {host(), on_device(), kBytes});
  EXPECT_TRUE(SameBytes(host_bytes(), expected));

  std::fill(host_bytes().begin(), host_bytes().end(), 0);
  for (Piece& piece : pieces) {
    piece = {host() + (piece.to - on_device()), piece.to, piece.bytes};
  }
  Run(Direction::kDown, pieces, GetParam());
  EXPECT_TRUE(SameBytes(host_bytes(), expected));
}

TEST_P(BackendTest, CopiesAcrossSeparatelyMappedPages) {
  Open();
  const auto memory = processor().device_memory();
  if (!memory->has_virtual_memory()) GTEST_SKIP() << "no virtual memory";
  const uint64_t page = std::max(memory->granule(), kBytes);
  const auto pages = Must(memory->Reserve(page, 4));
  ASSERT_OK(pages->Map(2, 1));
  ASSERT_OK(pages->Map(1, 1));
  std::byte* const across = pages->data() + 2 * page - 5000;

  FillPattern(host_bytes().first(10000), 3);
  const Piece up{across, host(), 10000};
  Run(Direction::kUp, {&up, 1}, GetParam());
  RunOne(Direction::kDown, {host() + 10000, across, 10000});
  EXPECT_TRUE(SameBytes(host_bytes().subspan(10000, 10000), Pattern(10000, 3)));
  pages->Unmap(1, 2);
}

std::string RouteName(const testing::TestParamInfo<Route>& route) {
  return std::array{"Loop", "BatchCall", "Kernel"}.at(route.index);
}

INSTANTIATE_TEST_SUITE_P(Routes, BackendTest,
                         testing::Values(Route::kLoop, Route::kBatchCall,
                                         Route::kKernel),
                         RouteName);

}  // namespace
}  // namespace berth::test
