// The random generator, checked against the Random123 reference library.

#include "berth/random.h"

#include <Random123/philox.h>

#include <cmath>
#include <string>
#include <vector>

#include "conformance/conformance.h"

namespace berth::test {
namespace {

class RandomTest : public Conformance {
 protected:
  template <typename T>
  std::vector<T> Draw(size_t count) {
    const DeviceRef<T> buffer =
        Must(device().Allocate<T>(count + 1, {.zeroed = true}));
    Future<void> filled = Generator(device()).Uniform(buffer.Slice(0, count));
    std::vector<T> values(count + 1);
    EXPECT_OK(service().Copy(HostBuf<T>::Borrow(values), buffer).Get());
    EXPECT_OK(filled.Get());
    EXPECT_EQ(values.back(), 0) << "it wrote past the end";
    values.pop_back();
    return values;
  }
};

uint32_t ReferenceWord(RandomState start, uint64_t index) {
  const uint64_t block = start.offset / 4 + index / 4;
  const auto low = [](uint64_t value) { return static_cast<uint32_t>(value); };
  return r123::Philox4x32_R<10>()(
      {{low(block), low(block >> 32), 0, 0}},
      {{low(start.seed), low(start.seed >> 32)}})[index % 4];
}

TEST_F(RandomTest, UniformMatchesTheReferencePhilox) {
  Start(1, 64 * kMiB);
  const Generator generator(device());
  NEEDS(uniform_fill, generator.Uniform(OnDevice(4).As<float>()).Get());
  // Starts near 2^32 blocks, so that Philox's counter carries into its second
  // word.
  ASSERT_OK(
      generator.SetState({0x0123456789abcdef, (uint64_t{1} << 34) - 4000}));
  constexpr size_t kCount = 10'003;

  RandomState start = Must(generator.GetState());
  const std::vector<uint32_t> words = Draw<uint32_t>(kCount);
  for (size_t i = 0; i < kCount; ++i)
    ASSERT_EQ(words[i], ReferenceWord(start, i)) << i;
  EXPECT_EQ(Must(generator.GetState()).offset, start.offset + 10'004);

  start = Must(generator.GetState());
  const std::vector<float> floats = Draw<float>(kCount);
  for (size_t i = 0; i < kCount; ++i)
    ASSERT_EQ(floats[i], std::ldexp(ReferenceWord(start, i) >> 8, -24)) << i;

  start = Must(generator.GetState());
  const std::vector<double> doubles = Draw<double>(kCount);
  for (size_t i = 0; i < kCount; ++i) {
    const uint64_t bits = uint64_t{ReferenceWord(start, 2 * i)} << 32 |
                          ReferenceWord(start, 2 * i + 1);
    ASSERT_EQ(doubles[i], std::ldexp(bits >> 11, -53)) << i;
  }

  ASSERT_OK(generator.SetState(Must(RandomState::Load(start.Save()))));
  EXPECT_EQ(Draw<double>(kCount), doubles);
}

TEST_F(RandomTest, EachDeviceHasOneStateFromWhichRangesAreReserved) {
  Start(2, 64 * kMiB);
  const Generator generator(device(1));
  EXPECT_EQ(Must(generator.InitialSeed()), 1);
  ASSERT_OK(generator.Seed(42));
  EXPECT_EQ(Must(generator.Reserve(5)), (RandomState{42, 0}));
  OnThreads(4, [&](int) {
    for (int i = 0; i < 100; ++i) Must(Generator(device(1)).Reserve(4));
  });
  EXPECT_EQ(Must(generator.GetState()), (RandomState{42, 1608}));
  EXPECT_EQ(Must(Generator(device(0)).GetState()), RandomState());

  EXPECT_THAT(generator.Reserve(~uint64_t{0} - 1610),
              StatusIs(Code::kOutOfRange, HasSubstr("1608")));
  EXPECT_THAT(generator.SetState({1, 6}),
              StatusIs(Code::kInvalidArgument, HasSubstr("6")));
  const uint64_t seed = Must(generator.Seed());
  EXPECT_EQ(Must(generator.GetState()), (RandomState{seed, 0}));
  EXPECT_NE(Must(generator.Seed()), seed);
  EXPECT_THAT(Generator(device(2)).GetState(), StatusIs(Code::kOutOfRange));
}

// Users store this text, so every release must read it.
TEST_F(RandomTest, SavedStateHasAFixedFormat) {
  const std::string text = "berth-philox4x32-10-v1 18446744073709551615 8";
  const RandomState state{~uint64_t{0}, 8};
  EXPECT_EQ(state.Save(), text);
  EXPECT_EQ(Must(RandomState::Load(text + "\r\n")), state);
  for (const char* bad :
       {"", "berth-philox4x32-10-v2 1 4", "berth-philox4x32-10-v1 1",
        "berth-philox4x32-10-v1 1 4 5", "berth-philox4x32-10-v1 1 3"}) {
    EXPECT_THAT(RandomState::Load(bad), StatusIs(Code::kInvalidArgument))
        << bad;
  }
}

}  // namespace
}  // namespace berth::test
