// Checkpoints that are loaded as kSpillable.

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "berth/checkpoint.h"
#include "conformance/spilling.h"
#include "support/checkpoint_files.h"
#include "support/scratch_folder.h"

namespace berth::test {
namespace {

// Too little for any page, so that no test can pass by using a host copy.
constexpr uint64_t kNoHostMemory = 1;

class SpillableCheckpointTest : public Spilling {
 protected:
  // Two tensors with a gap between them, which take `bytes` once loaded.
  static std::string Model(size_t bytes, uint64_t seed) {
    const auto large = static_cast<int64_t>(bytes - 256);
    return Safetensors({{"bias", "U8", {3}, AsString(Pattern(3, seed))},
                        {"w", "U8", {large}, AsString(Pattern(large, seed))}});
  }

  TensorMap Load(const std::string& path, Shard shard = {}) {
    return Must(Must(Checkpoint::Open(path))
                    .Load(service(),
                          {.allocate = kSpillable, .shard = std::move(shard)}));
  }

  static DeviceRef<uint8_t> Weights(const TensorMap& model) {
    return model.at("w").As<uint8_t>();
  }

  const ScratchFolder& folder() const { return folder_; }

 private:
  const ScratchFolder folder_;
};

TEST_F(SpillableCheckpointTest, ModelsTakeTurnsWithNoHostCopy) {
  START_SPILLING(1, 8 * kMiB, {.max_spilled_bytes = kNoHostMemory});
  std::vector<TensorMap> models;
  models.reserve(4);
  for (uint64_t seed = 0; seed < 4; ++seed) {
    models.push_back(Load(folder().Write(absl::StrCat(seed, ".safetensors"),
                                         Model(6 * kMiB, seed))));
  }
  for (uint64_t seed = 0; seed < 4; ++seed) {
    EXPECT_TRUE(HasPattern(Weights(models[seed]), seed));
    const DeviceRef<uint8_t> bias = models[seed].at("bias").As<uint8_t>();
    const Residency resident =
        Must(service().MakeResident({Weights(models[seed]), bias}, {}));
    EXPECT_TRUE(DeviceHasPattern(Weights(models[seed]), seed));
    EXPECT_TRUE(DeviceHasPattern(bias, seed));
  }
  EXPECT_EQ(Spills().spilled_bytes, 16 * kMiB);
  EXPECT_EQ(Spills().copied_out_bytes + Spills().host_bytes, 0);
}

TEST_F(SpillableCheckpointTest, AShardLargerThanTheDeviceIsReadOnDemand) {
  START_SPILLING(1, 4 * kMiB, {.max_spilled_bytes = kNoHostMemory});
  constexpr int64_t kRows = 1000;
  constexpr int64_t kWidth = 5003;
  const Bytes data = Pattern(kRows * 2 * kWidth, 1);
  const DeviceRef<uint8_t> shard = Weights(
      Load(folder().Write(
               "a.safetensors",
               Safetensors({{"w", "U8", {kRows, 2 * kWidth}, AsString(data)}})),
           {1, 2, [](const std::string&) { return 1; }}));
  Bytes expected;
  for (int64_t row = 0; row < kRows; ++row) {
    const auto end = data.begin() + (row + 1) * 2 * kWidth;
    expected.insert(expected.end(), end - kWidth, end);
  }
  const Residency resident =
      Must(service().MakeResident({shard.Slice(kMiB, kMiB)}, {}));
  EXPECT_TRUE(SameBytes(Download(shard), expected));
}

TEST_F(SpillableCheckpointTest, WrittenPagesGetAHostCopy) {
  START_SPILLING(1, 8 * kMiB);
  const DeviceRef<uint8_t> weights =
      Weights(Load(folder().Write("a.safetensors", Model(8 * kMiB, 1))));
  Bytes expected = Pattern(weights.size(), 1);
  expected[5] = expected[5 * kMiB] = 0;
  EXPECT_OK(service().Fill(weights.Slice(5, 1), 0).Get());
  const DeviceRef<uint8_t> full = OnDevice(8 * kMiB);
  EXPECT_OK(service().Fill(weights.Slice(5 * kMiB, 1), 0).Get());
  EXPECT_TRUE(SameBytes(Download(weights), expected));
  EXPECT_LE(Spills().host_bytes, 4 * kMiB);
}

TEST_F(SpillableCheckpointTest, ARewrittenFileIsDataLossOnlyForWhatWasDropped) {
  START_SPILLING(1, 8 * kMiB);
  const std::string path = folder().Write("a.safetensors", Model(8 * kMiB, 1));
  const DeviceRef<uint8_t> weights = Weights(Load(path));
  const DeviceRef<uint8_t> kept = weights.Slice(0, kMiB);
  const DeviceRef<uint8_t> dropped = weights.Slice(4 * kMiB, kMiB);
  ASSERT_OK(service().Spill({dropped}).Get());

  // The size and the modification time stay the same, as with `cp -p`.
  const auto modified = std::filesystem::last_write_time(path);
  folder().Write("a.safetensors", Model(8 * kMiB, 2));
  std::filesystem::last_write_time(path, modified);
  const auto lost = StatusIs(Code::kDataLoss, HasSubstr(path + " has changed"));
  EXPECT_THAT(service().MakeResident({weights}, {}).Get(), lost);
  EXPECT_THAT(service().Copy(Pinned(kMiB), dropped).Get(), lost);
  EXPECT_EQ(device().Health().load.health, Health::kHealthy);
  // Deleting a file is harmless, but must not hide the write.
  std::filesystem::remove(path);
  EXPECT_THAT(service().MakeResident({weights}, {}).Get(), lost);
  folder().Write("a.safetensors", Model(8 * kMiB, 2));

  EXPECT_OK(service().Spill({weights}).Get());
  EXPECT_TRUE(HasPattern(kept, 1));
  EXPECT_TRUE(HasPattern(Weights(Load(path)), 2));
}

TEST_F(SpillableCheckpointTest, AReplacedFileStillGivesTheBytesThatWereLoaded) {
  START_SPILLING(1, 8 * kMiB, {.max_spilled_bytes = kNoHostMemory});
  const std::string path = folder().Write("a.safetensors", Model(4 * kMiB, 1));
  const DeviceRef<uint8_t> weights = Weights(Load(path));
  ASSERT_OK(service().Spill({weights}).Get());
  std::filesystem::create_hard_link(path, path + ".link");
  std::filesystem::rename(path + ".link", path + ".old");
  std::filesystem::remove(path + ".old");
  std::filesystem::permissions(path, std::filesystem::perms::owner_read);
  EXPECT_TRUE(HasPattern(weights, 1));
  std::filesystem::rename(folder().Write("new", Model(4 * kMiB, 2)), path);
  const Residency resident = Must(service().MakeResident({weights}, {}));
  EXPECT_TRUE(DeviceHasPattern(weights, 1));
}

}  // namespace
}  // namespace berth::test
