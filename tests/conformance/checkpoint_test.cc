// Checkpoint::Load and SaveCheckpoint.

#include "berth/checkpoint.h"

#include <sys/resource.h>

#include <filesystem>
#include <map>

#include "berth/metrics.h"
#include "conformance/conformance.h"
#include "support/checkpoint_files.h"
#include "support/scratch_folder.h"

namespace berth::test {
namespace {

using testing::ElementsAre;

FileTensor BytesTensor(const std::string& name, size_t bytes, uint64_t seed) {
  return {name,
          "U8",
          {static_cast<int64_t>(bytes)},
          AsString(Pattern(bytes, seed))};
}

Shard OnAxis(int rank, int world_size, int axis) {
  return {rank, world_size, [axis](std::string_view) { return axis; }};
}

class CheckpointTest : public Conformance {
 protected:
  Checkpoint OpenBytes(const std::string& bytes) {
    return Must(Checkpoint::Open(folder_.Write("model.safetensors", bytes)));
  }
  // Layers 0 to `count` - 1, of two tensors and 4 MiB each.
  Checkpoint OpenLayers(int count) {
    std::vector<FileTensor> tensors;
    for (int i = count; i-- > 0;) {
      tensors.push_back(BytesTensor(absl::StrCat("h.", i, ".up"), 3 * kMiB, i));
      tensors.push_back(BytesTensor(absl::StrCat("h.", i, ".down"), kMiB, i));
    }
    return OpenBytes(Safetensors(tensors));
  }
  // One tensor of zeros, in a sparse file. Only its last bytes are not zero.
  Checkpoint OpenLarge(int64_t rows, int64_t columns, const std::string& last) {
    const std::string header = SafetensorsWithHeader(absl::StrFormat(
        R"({"w":{"dtype":"U8","shape":[%d,%d],"data_offsets":[0,%d]}})", rows,
        columns, rows * columns));
    folder_.Write("model.safetensors", header);
    std::filesystem::resize_file(path(),
                                 header.size() + rows * columns - last.size());
    std::ofstream(path(), std::ios::app) << last;
    return Must(Checkpoint::Open(path()));
  }

  std::string path() const { return folder_.path() / "model.safetensors"; }
  std::vector<std::string> FileNames() const {
    std::vector<std::string> names;
    for (const auto& file : std::filesystem::directory_iterator(folder_.path()))
      names.push_back(file.path().filename());
    return names;
  }
  std::string ContentsOf(const Tensor& tensor) {
    return AsString(Download(tensor.As<uint8_t>()));
  }
  uint64_t LiveBuffers(int index = 0) {
    return DeviceStats(index).buffers.current;
  }

 private:
  const ScratchFolder folder_;
};

TEST_F(CheckpointTest, LoadsEveryTensorIntoOneAlignedAllocation) {
  Start(1, 64 * kMiB);
  const std::vector<FileTensor> tensors = {
      {"scalar", "F64", {}, "12345678"},
      {"empty", "BF16", {0, 5}, ""},
      {"nibbles", "F4", {3, 2}, "abc"},
      BytesTensor("large", 5 * kMiB + 1, 1),
      {"matrix", "F32", {2, 3}, AsString(Pattern(24, 2))}};
  const TensorMap model = Must(
      OpenBytes(Safetensors(tensors))
          .Load(service(), {.allocate = {.tenant = "search", .label = "gpt"}}));

  EXPECT_EQ(model.size(), tensors.size());
  for (const auto& [name, dtype, shape, data] : tensors) {
    const Tensor tensor = model.at(name);
    EXPECT_EQ(tensor.dtype(), dtype);
    EXPECT_EQ(tensor.shape(), shape);
    EXPECT_TRUE(ContentsOf(tensor) == data) << name;
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.As<std::byte>().data()) % 256,
              0);
  }
  const std::vector<LiveBuffer> live = Must(device().Snapshot());
  ASSERT_EQ(live.size(), 1);
  EXPECT_EQ(live[0].bytes, 5 * kMiB + 4 * 256);
  EXPECT_EQ(live[0].tenant, "search");
  EXPECT_EQ(live[0].label, "gpt");

  EXPECT_EQ(model.at("matrix").As<const float>().size(), 6);
  EXPECT_THAT(model.at("matrix").As<int32_t>().status(),
              StatusIs(Code::kInvalidArgument, HasSubstr("is F32, not I32")));
  EXPECT_THAT(model.at("matrics").As<float>().status(),
              StatusIs(Code::kNotFound, HasSubstr("\"matrics\"")));
}

TEST_F(CheckpointTest, AFilterChoosesTheTensors) {
  Start(1, 64 * kMiB);
  const Checkpoint checkpoint = OpenLayers(2);
  const TensorMap model = Must(checkpoint.Load(
      service(),
      {.filter = [](std::string_view name) { return name == "h.1.down"; }}));
  EXPECT_EQ(model.size(), 1);
  EXPECT_TRUE(HasPattern(model.at("h.1.down").As<uint8_t>(), 1));
  EXPECT_EQ(DeviceStats().requested_bytes.current, kMiB);
  EXPECT_TRUE(
      Must(checkpoint.Load(service(),
                           {.filter = [](std::string_view) { return false; }}))
          .empty());
}

TEST_F(CheckpointTest, ShardsHaveTheSizesOfTensorSplit) {
  Start(1, 64 * kMiB);
  const Checkpoint checkpoint =
      OpenBytes(Safetensors({{"w", "U16", {2, 5, 1}, "AaBbCcDdEeFfGgHhIiJj"}}));
  const auto slice = [&](int rank, int world_size, int axis) {
    return Must(checkpoint.Load(service(),
                                {.shard = OnAxis(rank, world_size, axis)}))
        .at("w");
  };
  EXPECT_EQ(ContentsOf(slice(0, 3, 1)), "AaBbFfGg");
  EXPECT_EQ(ContentsOf(slice(1, 3, -2)), "CcDdHhIi");
  EXPECT_EQ(ContentsOf(slice(2, 3, 1)), "EeJj");
  EXPECT_THAT(slice(2, 3, 1).shape(), ElementsAre(2, 1, 1));
  EXPECT_EQ(ContentsOf(slice(1, 2, 0)), "FfGgHhIiJj");
  EXPECT_THAT(slice(2, 3, 0).shape(), ElementsAre(0, 5, 1));

  EXPECT_THAT(checkpoint.Load(service(), {.shard = OnAxis(0, 2, 3)}).Get(),
              StatusIs(Code::kInvalidArgument,
                       HasSubstr("tensor \"w\": U16[2, 5, 1] has no axis 3")));
  EXPECT_THAT(checkpoint.Load(service(), {.shard = OnAxis(2, 2, 0)}).Get(),
              StatusIs(Code::kInvalidArgument, HasSubstr("rank is 2")));
  EXPECT_THAT(checkpoint.Load(service(), {.shard = {0, 2}}).Get(),
              StatusIs(Code::kInvalidArgument, HasSubstr("no axis function")));
}

TEST_F(CheckpointTest, AQuantisedTensorIsSlicedOnlyBetweenBlocks) {
  Start(1, 64 * kMiB);
  constexpr uint32_t kQ8 = 8;
  const std::string data = AsString(Pattern(4 * 34, 1));
  const Checkpoint checkpoint =
      OpenBytes(Gguf({}, {GgufTensor("w", {64, 2}, kQ8, 0)}, data));
  const Tensor half =
      Must(checkpoint.Load(service(), {.shard = OnAxis(1, 2, 1)})).at("w");
  EXPECT_THAT(half.shape(), ElementsAre(2, 32));
  EXPECT_EQ(ContentsOf(half), data.substr(34, 34) + data.substr(102));
  EXPECT_THAT(checkpoint.Load(service(), {.shard = OnAxis(0, 4, 1)}).Get(),
              StatusIs(Code::kInvalidArgument, HasSubstr("a block of 32")));
}

TEST_F(CheckpointTest, ALargeShardArrivesInBatchesWithProgress) {
  // With room for only one copy in the queue, the batches go one at a time.
  Start(1, 128 * kMiB, {.max_queued_requests = 1});
  std::vector<uint64_t> loaded;
  constexpr uint64_t kTotal = 3 * 25'000'000;
  const Tensor half =
      Must(OpenLarge(3, 50'000'000, "end")
               .Load(service(), {.shard = OnAxis(1, 2, 1),
                                 .on_progress =
                                     [&](uint64_t bytes, uint64_t total) {
                                       EXPECT_EQ(total, kTotal);
                                       loaded.push_back(bytes);
                                     }}))
          .at("w");
  EXPECT_THAT(loaded, ElementsAre(64 * kMiB, kTotal));
  EXPECT_EQ(AsString(Download(half.As<uint8_t>().Slice(kTotal - 3, 3))), "end");
}

TEST_F(CheckpointTest, ASplitUsesTheFewestDevicesAndKeepsLayersWhole) {
  Start(4, 20 * kMiB);
  const Checkpoint checkpoint = OpenLayers(12);
  EXPECT_THAT(checkpoint.Load(service()).Get(),
              StatusIs(Code::kResourceExhausted,
                       AllOf(HasSubstr(path()), HasSubstr("50331648 bytes"))));
  const DeviceRef<uint8_t> other = OnDevice(10 * kMiB, 1);
  const TensorMap model = Must(checkpoint.Load(service(), {.split = true}));
  for (int i = 0; i < 12; ++i) {
    for (const char* part : {".up", ".down"}) {
      const Tensor tensor = model.at(absl::StrCat("h.", i, part));
      EXPECT_EQ(tensor.device(), std::vector({0, 2, 3})[i / 4]) << i;
      EXPECT_TRUE(HasPattern(tensor.As<uint8_t>(), i));
    }
  }
  for (int index = 0; index < 4; ++index) EXPECT_EQ(LiveBuffers(index), 1);
}

TEST_F(CheckpointTest, ASplitWaitsForMemoryWithoutHoldingAny) {
  Start(2, 10 * kMiB);
  const Checkpoint checkpoint = OpenLayers(4);
  DeviceRef<uint8_t> other = OnDevice(6 * kMiB, 1);
  EXPECT_THAT(checkpoint.Load(service(), {.split = true}).Get(),
              StatusIs(Code::kResourceExhausted, HasSubstr(path())));
  Future<TensorMap> model = checkpoint.Load(
      service(), {.allocate = {.wait = kLongWait}, .split = true});
  EXPECT_FALSE(model.WaitFor(kMoment));
  // Device 0 may grant its part before device 1 refuses.
  EXPECT_TRUE(Eventually([&] { return LiveBuffers(0) == 0; }));
  other = {};
  EXPECT_EQ(Must(std::move(model)).at("h.3.up").device(), 1);
}

TEST_F(CheckpointTest, SplitsThatPlanTheSameDevicesTakeOthers) {
  Start(4, 10 * kMiB);
  const Checkpoint checkpoint = OpenLayers(4);
  std::vector<DeviceRef<uint8_t>> others(4);
  // No layer fits now, so both loads plan for two empty devices.
  for (int index = 0; index < 4; ++index)
    others[index] = OnDevice(8 * kMiB, index);
  const LoadOptions options = {.allocate = {.wait = kLongWait}, .split = true};
  Future<TensorMap> first = checkpoint.Load(service(), options);
  Future<TensorMap> second = checkpoint.Load(service(), options);
  EXPECT_THAT(PrometheusMetrics(service()),
              HasSubstr("pending_checkpoint_requests 2\n"));
  others.clear();
  const TensorMap kept = Must(std::move(first));
  ASSERT_TRUE(second.WaitFor(absl::Seconds(15)));
  EXPECT_TRUE(
      HasPattern(Must(std::move(second)).at("h.3.up").As<uint8_t>(), 3));
}

TEST_F(CheckpointTest, ACancelledOrFailedLoadLeavesNothingAllocated) {
  Start(1, 8 * kMiB);
  const Checkpoint checkpoint = OpenLayers(1);
  DeviceRef<uint8_t> other = OnDevice(6 * kMiB);
  const AllocateOptions waiting = {.wait = kLongWait};
  Future<TensorMap> before = checkpoint.Load(service(), {.allocate = waiting});
  before.Cancel();
  EXPECT_THAT(before.Get(), StatusIs(Code::kCancelled));

  Canceller canceller;
  Future<TensorMap> during = checkpoint.Load(
      service(), {.allocate = waiting, .on_progress = [&](uint64_t, uint64_t) {
                    canceller.Cancel();
                  }});
  canceller = during.canceller();
  other = {};
  EXPECT_THAT(during.Get(), StatusIs(Code::kCancelled));
  EXPECT_EQ(LiveBuffers(), 0);

  EXPECT_THAT(
      checkpoint
          .Load(service(), {.on_progress =
                                [](uint64_t, uint64_t) {
                                  throw std::runtime_error("no terminal");
                                }})
          .Get(),
      StatusIs(Code::kInternal, HasSubstr("no terminal")));
  EXPECT_EQ(LiveBuffers(), 0);
}

TEST_F(CheckpointTest, AFileThatChangesDuringALoadIsDataLoss) {
  Start(1, 8 * kMiB);
  for (const uint64_t new_size : {2 * kMiB, 5 * kMiB}) {
    const Checkpoint checkpoint = OpenLayers(1);
    DeviceRef<uint8_t> other = OnDevice(6 * kMiB);
    Future<TensorMap> model =
        checkpoint.Load(service(), {.allocate = {.wait = kLongWait}});
    std::filesystem::resize_file(path(), new_size);
    other = {};
    const auto changed = StatusIs(
        Code::kDataLoss, AllOf(HasSubstr(path()),
                               HasSubstr(absl::StrCat("now has ", new_size))));
    EXPECT_THAT(model.Get(), changed);
    EXPECT_EQ(LiveBuffers(), 0);
    EXPECT_THAT(checkpoint.Load(service()).Get(), changed);
  }
}

TEST_F(CheckpointTest, ALoadNeedsNoCallbackThread) {
  Start(1, 8 * kMiB);
  const Checkpoint checkpoint = OpenLayers(1);
  DeviceRef<uint8_t> other = OnDevice(8 * kMiB);
  std::promise<absl::Status> loaded;
  device().Allocate<uint8_t>(1, {.wait = kLongWait}).Then([&](const auto&) {
    loaded.set_value(checkpoint.Load(service()).Get().status());
  });
  other = {};
  EXPECT_OK(loaded.get_future().get());
}

TEST_F(CheckpointTest, AShutdownCancelsALoadAndFinishesASave) {
  Start(1, 8 * kMiB);
  const Checkpoint checkpoint = OpenLayers(1);
  const DeviceRef<uint8_t> buffer = DevicePattern(6 * kMiB, 5);
  Future<TensorMap> load =
      checkpoint.Load(service(), {.allocate = {.wait = kLongWait}});
  Future<void> save =
      SaveCheckpoint(service(), path(), {{"w", Tensor(buffer, {6, kMiB})}});
  service().Shutdown();
  ASSERT_TRUE(load.ready() && save.ready());
  EXPECT_THAT(load.Get(), StatusIs(Code::kCancelled));
  EXPECT_OK(save.Get());
  EXPECT_TRUE(ReadFile(path()).ends_with(AsString(Pattern(6 * kMiB, 5))));
  EXPECT_THAT(checkpoint.Load(service()).Get(),
              StatusIs(Code::kFailedPrecondition));
}

TEST_F(CheckpointTest, ASaveHasTheBytesOfTheMomentOfItsCall) {
  Start(2, 64 * kMiB);
  const DeviceRef<uint8_t> first = OnDevice(3, 0);
  const DeviceRef<uint8_t> second = OnDevice(8 * kMiB, 1);
  std::vector<Future<void>> requests;
  requests.push_back(service().Copy(first, HostBuf(Pattern(3, 1))));
  requests.push_back(service().Copy(second, HostBuf(Pattern(8 * kMiB, 2))));
  requests.push_back(
      SaveCheckpoint(service(), path(),
                     {{"a \"b\"", Tensor(first, "F8_E4M3", {3})},
                      {"c", Tensor(second.As<const float>(), {2, kMiB})}},
                     {{"format", "pt"}}));
  requests.push_back(service().Fill(second, 0));
  ASSERT_OK(GetAll(requests));
  EXPECT_THAT(FileNames(), ElementsAre("model.safetensors"));

  const Checkpoint saved = Must(Checkpoint::Open(path()));
  EXPECT_EQ(saved.metadata().at("format"), "pt");
  const TensorMap model = Must(saved.Load(service()));
  EXPECT_EQ(model.at("a \"b\"").dtype(), "F8_E4M3");
  EXPECT_TRUE(HasPattern(model.at("a \"b\"").As<uint8_t>(), 1));
  EXPECT_THAT(model.at("c").shape(), ElementsAre(2, kMiB));
  EXPECT_TRUE(HasPattern(model.at("c").As<uint8_t>(), 2));
}

TEST_F(CheckpointTest, AFailedSaveLeavesTheEarlierFileAndNothingElse) {
  Start(1, 64 * kMiB);
  OpenLayers(1);
  const std::string earlier = ReadFile(path());
  const DeviceRef<uint8_t> buffer = DevicePattern(2 * kMiB, 1);
  const auto save = [&](const std::string& name, const Tensor& tensor) {
    return SaveCheckpoint(service(), path(), {{name, tensor}}).Get();
  };
  const auto invalid = [&](const char* cause) {
    return StatusIs(Code::kInvalidArgument,
                    AllOf(HasSubstr(path()), HasSubstr(cause)));
  };
  const Tensor whole(buffer, {2, kMiB});
  EXPECT_THAT(save("w", Tensor(buffer, {7})), invalid("needs 7 bytes"));
  EXPECT_THAT(save("w", Tensor(buffer.Slice(0, 34), "Q8_0", {32})),
              invalid("no dtype Q8_0"));
  EXPECT_THAT(save("__metadata__", whole), invalid("reserves"));
  EXPECT_THAT(save("\xff", whole), invalid("UTF-8"));
  EXPECT_THAT(SaveCheckpoint(service(), "", {}).Get(),
              StatusIs(Code::kInvalidArgument, HasSubstr("no file name")));

  // A limit on the size of files stands in for a full disk.
  rlimit limit = {};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &limit), 0);
  const rlimit lower = {kMiB, limit.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &lower), 0);
  const absl::Status too_large = save("w", whole);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
  EXPECT_THAT(too_large,
              StatusIs(Code::kOutOfRange,
                       AllOf(HasSubstr(path()), HasSubstr("too large"))));

  EXPECT_THAT(FileNames(), ElementsAre("model.safetensors"));
  EXPECT_TRUE(ReadFile(path()) == earlier);
}

TEST_F(CheckpointTest, TheLaterOfTwoSavesToOnePathStays) {
  Start(1, 64 * kMiB);
  NEEDS(streams, Stream::Create(device()));
  const DeviceRef<uint8_t> buffer = OnDevice(4096);
  const Stream stream = Must(Stream::Create(device()));
  Blocker blocker(stream);
  Future<void> fill = service().Fill(buffer, 0, {.after = stream});
  Future<void> earlier =
      SaveCheckpoint(service(), path(), {{"w", Tensor(buffer, {4096})}});
  // With no tensors this needs no copy, so it ends while the stream is blocked.
  EXPECT_OK(SaveCheckpoint(service(), path(), {}).Get());
  blocker.Release();
  EXPECT_OK(earlier.Get());
  EXPECT_THAT(Must(Checkpoint::Open(path())).tensors(), testing::IsEmpty());
  EXPECT_THAT(FileNames(), ElementsAre("model.safetensors"));
}

TEST_F(CheckpointTest, ACancelledSaveLeavesNoFile) {
  Start(1, 64 * kMiB);
  NEEDS(streams, Stream::Create(device()));
  const DeviceRef<uint8_t> buffer = OnDevice(4096);
  const Stream stream = Must(Stream::Create(device()));
  Blocker blocker(stream);
  Future<void> fill = service().Fill(buffer, 0, {.after = stream});
  Future<void> save =
      SaveCheckpoint(service(), path(), {{"w", Tensor(buffer, {4096})}});
  save.Cancel();
  EXPECT_THAT(save.Get(), StatusIs(Code::kCancelled));
  EXPECT_THAT(FileNames(), testing::IsEmpty());
  blocker.Release();
  EXPECT_OK(fill.Get());
}

}  // namespace
}  // namespace berth::test
