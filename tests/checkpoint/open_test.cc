// Checkpoint::Open, on good and bad files. against_packages.py has the files
// that other programs write.

#include <filesystem>

#include "berth/checkpoint.h"
#include "support/checkpoint_files.h"
#include "support/scratch_folder.h"
#include "support/service_test.h"

namespace berth::test {
namespace {

using testing::ElementsAre;
using testing::Pair;

constexpr uint32_t kGgufUint16 = 2;
constexpr uint32_t kGgufUint32 = 4;
constexpr uint32_t kGgufString = 8;
constexpr uint32_t kGgufArray = 9;
constexpr uint32_t kGgmlF32 = 0;
constexpr uint32_t kGgmlQ4 = 2;

std::string OneTensor(const std::string& name) {
  return Safetensors({{name, "U8", {1}, "x"}});
}

std::string GgufPart(uint16_t number, uint16_t count,
                     const std::string& tensor) {
  return Gguf({GgufKey("split.no", kGgufUint16, RawBytesOf(number)),
               GgufKey("split.count", kGgufUint16, RawBytesOf(count))},
              {GgufTensor(tensor, {1}, kGgmlF32, 0)}, "1234");
}

class OpenCheckpointTest : public testing::Test {
 protected:
  absl::StatusOr<Checkpoint> OpenBytes(const std::string& bytes) const {
    return Checkpoint::Open(folder_.Write("model", bytes));
  }
  absl::StatusOr<Checkpoint> OpenPath(const std::string& name = "") const {
    return Checkpoint::Open(folder_.path() / name);
  }
  std::vector<std::string> NamesIn(const std::string& name = "") const {
    const Checkpoint checkpoint = Must(OpenPath(name));
    std::vector<std::string> names;
    for (const TensorInfo& tensor : checkpoint.tensors())
      names.push_back(tensor.name);
    return names;
  }
  auto Refused(const std::string& cause,
               Code code = Code::kInvalidArgument) const {
    return StatusIs(
        code, AllOf(HasSubstr(folder_.path().string()), HasSubstr(cause)));
  }
  const ScratchFolder& folder() const { return folder_; }

 private:
  const ScratchFolder folder_;
};

TEST_F(OpenCheckpointTest, ReadsAnyLegalSafetensorsHeader) {
  const Checkpoint checkpoint = Must(OpenBytes(SafetensorsWithHeader(
      R"({"b": {"shape": [], "more": {"shape": [[1]], "dtype": 1},
                "data_offsets": [3, 5], "dtype": "F16"},
          "__metadata__": {"format": "pt", "shape": "\u00e9"},
          "a": {"dtype": "F6_E2M3", "shape": [2, 2], "data_offsets": [0, 3]}}  )",
      "12345")));
  ASSERT_EQ(checkpoint.tensors().size(), 2);
  EXPECT_EQ(checkpoint.tensors()[0].name, "a");
  EXPECT_THAT(checkpoint.tensors()[0].shape, ElementsAre(2, 2));
  EXPECT_EQ(checkpoint.tensors()[1].dtype, "F16");
  EXPECT_EQ(checkpoint.tensors()[1].bytes, 2);
  EXPECT_THAT(checkpoint.metadata(),
              ElementsAre(Pair("format", "pt"), Pair("shape", "é")));
  EXPECT_OK(OpenBytes(SafetensorsWithHeader(R"({"__metadata__":null})")));
  // This header's length starts with the same two bytes as a pickle.
  EXPECT_OK(
      OpenBytes(SafetensorsWithHeader("{}" + std::string(0x280 - 2, ' '))));
}

TEST_F(OpenCheckpointTest, RefusesASafetensorsHeaderThatIsWrong) {
  const auto entry = [](const char* name, const char* shape,
                        const char* offsets, const char* dtype = "U8") {
    return absl::StrFormat(
        R"("%s":{"dtype":"%s","shape":%s,"data_offsets":%s})", name, dtype,
        shape, offsets);
  };
  const std::string first = entry("a", "[2]", "[0,2]") + ",";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {entry("a", "[5]", "[0,4]"),
       "U8[5] needs 5 bytes, but data_offsets [0, 4]"},
      {entry("a", "[4]", "[4,0]"), "give it -4"},
      {entry("a", "[3]", "[0,3]"), "1 more than its header"},
      {first + entry("b", "[1]", "[3,4]"),
       "a hole of 1 bytes before tensor \"b\""},
      {first + entry("b", "[3]", "[1,4]"), "\"a\" and \"b\" overlap"},
      {first + entry("a", "[2]", "[2,4]"), "\"a\" is repeated"},
      {entry("a", "[4294967296,4294967296]", "[0,0]"), "more than 2^63"},
      {entry("a", "[-4]", "[0,4]"), "the number -4"},
      {entry("a", "[4.0]", "[0,4]"), "floating-point"},
      {entry("a", "[[4]]", "[0,4]"), "has an array"},
      {entry("a", "4", "[0,4]"), "has a number"},
      {entry("a", "[4]", "[0,4,4]"), "two data_offsets"},
      {entry("a", "[7]", "[0,4]", "F4"), "blocks of 2"},
      {entry("a", "[32]", "[0,4]", "Q4_0"), "unknown dtype \"Q4_0\""},
      {R"("a":{"dtype":"U8"})", "are required"},
      {R"("a":[])", "has an array"},
      {R"("__metadata__":{"step":3})", "\"step\""},
      {"\"a\xff\":{}", "not valid JSON"},
      {R"("a":{"x":)" + std::string(100'000, '['), "not valid JSON"}};
  for (const auto& [entries, cause] : cases) {
    EXPECT_THAT(OpenBytes(SafetensorsWithHeader("{" + entries + "}", "1234")),
                Refused(cause));
  }
  EXPECT_THAT(OpenBytes(RawBytesOf<uint64_t>(100'000'001) + "{}"),
              Refused("allows 100000000"));
}

TEST_F(OpenCheckpointTest, NamesAFileThatIsCutShortAtAnyByte) {
  for (const std::string& whole :
       {OneTensor("w"),
        Gguf({GgufKey("name", kGgufString, GgufString("gpt"))},
             {GgufTensor("w", {2}, kGgmlF32, 0)}, "12345678")}) {
    EXPECT_OK(OpenBytes(whole));
    for (size_t bytes = 0; bytes < whole.size(); ++bytes) {
      EXPECT_THAT(OpenBytes(whole.substr(0, bytes)),
                  Refused(absl::StrCat("unfinished download: it has ", bytes),
                          Code::kDataLoss));
    }
  }
}

TEST_F(OpenCheckpointTest, NamesFilesOfOtherKinds) {
  EXPECT_THAT(
      OpenBytes("version https://git-lfs.github.com/spec/v1\noid sha256:0"),
      Refused("Git LFS pointer"));
  EXPECT_THAT(OpenBytes("\x80\x02}q(X fake pickle"), Refused("pickle"));
  EXPECT_THAT(OpenBytes("<!DOCTYPE html><html>"),
              Refused("starts with \"<!DOCTYPE"));
  EXPECT_THAT(OpenPath("absent"), Refused("No such file", Code::kNotFound));
  EXPECT_THAT(OpenPath(), Refused("has no .safetensors", Code::kNotFound));
  folder().Write("pytorch_model.bin", "PK\3\4 and an archive");
  EXPECT_THAT(OpenPath(),
              Refused("pytorch_model.bin: this is a Python pickle"));
  folder().Write("config.json", R"({"layers": 12})");
  EXPECT_THAT(OpenPath("config.json"), Refused("no \"weight_map\""));
}

TEST_F(OpenCheckpointTest, ReadsGgufOfBothVersions) {
  const std::string strings = RawBytesOf(kGgufString) +
                              RawBytesOf<uint64_t>(2) + GgufString("a") +
                              GgufString("\"");
  for (const uint32_t version : {2, 3}) {
    const Checkpoint checkpoint = Must(OpenBytes(Gguf(
        {GgufKey("general.alignment", kGgufUint32, RawBytesOf<uint32_t>(256)),
         GgufKey("name", kGgufString, GgufString("gpt")),
         GgufKey("tokens", kGgufArray, strings)},
        {GgufTensor("w", {64, 3}, kGgmlQ4, 0)}, std::string(108, 'x'), 256,
        version)));
    EXPECT_THAT(
        checkpoint.metadata(),
        ElementsAre(Pair("general.alignment", "256"), Pair("name", "gpt"),
                    Pair("tokens", R"(["a","\""])")));
    const TensorInfo& tensor = checkpoint.tensors().at(0);
    EXPECT_EQ(tensor.dtype, "Q4_0");
    EXPECT_THAT(tensor.shape, ElementsAre(3, 64));
    EXPECT_EQ(tensor.bytes, 108);
  }
}

TEST_F(OpenCheckpointTest, RefusesAGgufHeaderThatIsWrong) {
  const auto tensors = [](const std::vector<std::string>& list) {
    return Gguf({}, list, std::string(128, 'x'));
  };
  const auto key = [](uint32_t type, const std::string& value) {
    return Gguf({GgufKey("general.alignment", type, value)}, {});
  };
  std::string nested;
  for (int i = 0; i < 10'000; ++i)
    nested += RawBytesOf(kGgufArray) + RawBytesOf<uint64_t>(1);
  const std::string first = GgufTensor("a", {16}, kGgmlF32, 0);
  const std::vector<std::pair<std::string, std::string>> cases = {
      {Gguf({}, {}, "", 32, 1), "version is 1"},
      {Gguf({}, {}, "", 32, 3 << 24), "big-endian"},
      {key(kGgufUint32, RawBytesOf<uint32_t>(0)), "power of two"},
      {key(99, ""), "unknown value type 99"},
      {key(kGgufString, RawBytesOf(UINT64_MAX)), "claims 18446744073709551615"},
      {key(kGgufArray, RawBytesOf(kGgufUint32) + RawBytesOf(kGiB)), "claims"},
      {key(kGgufArray, nested), "nested"},
      {tensors({GgufTensor("a", {1}, 1000, 0)}), "unknown type 1000"},
      {tensors({GgufTensor("a", {16, 2}, kGgmlQ4, 0)}), "rows of Q4_0[2, 16]"},
      {tensors({GgufTensor("a", {1}, kGgmlF32, 4)}), "alignment of 32"},
      {tensors({GgufTensor("a", {UINT64_MAX}, kGgmlF32, 0)}), "negative"},
      {tensors({first, GgufTensor("b", {1}, kGgmlF32, 32)}), "overlap"},
      {tensors({first, GgufTensor("a", {1}, kGgmlF32, 64)}), "repeated"}};
  for (const auto& [bytes, cause] : cases)
    EXPECT_THAT(OpenBytes(bytes), Refused(cause));
}

TEST_F(OpenCheckpointTest, AnyPartOfASplitGgufOpensAll) {
  folder().Write("m-00002-of-00002.gguf", Gguf({}, {}));
  EXPECT_THAT(OpenPath(), Refused("is missing", Code::kNotFound));
  folder().Write("m-00002-of-00002.gguf", GgufPart(1, 2, "b"));
  EXPECT_THAT(OpenPath(),
              Refused("m-00001-of-00002.gguf: No such", Code::kNotFound));
  folder().Write("m-00001-of-00002.gguf", GgufPart(1, 2, "a"));
  EXPECT_THAT(OpenPath(), Refused("split.no \"1\""));
  folder().Write("m-00001-of-00002.gguf", GgufPart(0, 2, "a"));
  EXPECT_THAT(NamesIn(), ElementsAre("a", "b"));
  EXPECT_THAT(NamesIn("m-00002-of-00002.gguf"), ElementsAre("a", "b"));
  folder().Write("renamed.gguf", GgufPart(0, 2, "a"));
  EXPECT_THAT(OpenPath("renamed.gguf"), Refused("other parts cannot be found"));
  EXPECT_THAT(OpenPath(), Refused("has 2 checkpoints"));
}

TEST_F(OpenCheckpointTest, AnIndexMustAgreeWithItsShards) {
  constexpr char kSecond[] = "m-00002-of-00002.safetensors";
  folder().Write("m-00001-of-00002.safetensors", OneTensor("a"));
  EXPECT_THAT(OpenPath(), Refused("one of 2 shards", Code::kNotFound));
  // With the byte order mark and line ends that a Windows editor leaves.
  folder().Write("m.safetensors.index.json",
                 "\xef\xbb\xbf{\"weight_map\": {\r\n"
                 R"("a": "m-00001-of-00002.safetensors",)"
                 R"("b": "m-00002-of-00002.safetensors"}})");
  EXPECT_THAT(OpenPath(), Refused(kSecond, Code::kNotFound));
  folder().Write(kSecond, OneTensor("c"));
  EXPECT_THAT(OpenPath(), Refused("does not have tensor \"b\""));
  folder().Write(kSecond,
                 Safetensors({{"a", "U8", {1}, "x"}, {"b", "U8", {1}, "y"}}));
  EXPECT_THAT(OpenPath(), Refused("\"a\" is repeated"));
  folder().Write(kSecond, OneTensor("b"));
  EXPECT_THAT(NamesIn(), ElementsAre("a", "b"));
  folder().Write("m.safetensors.index.json",
                 R"({"weight_map": {"a": "x", "a": "y"}})");
  EXPECT_THAT(OpenPath(), Refused("\"a\": the name is repeated"));
  folder().Write("m.safetensors.index.json", R"({"weight_map": {"a": ["x"]}})");
  EXPECT_THAT(OpenPath(), Refused("gives an array"));
  folder().Write("m.safetensors.index.json", R"({"weight_map": {"a": "m-0)");
  EXPECT_THAT(OpenPath(), Refused("cut short", Code::kDataLoss));
}

TEST_F(OpenCheckpointTest, AnIndexCannotNameAFileOutsideItsFolder) {
  const std::string outside =
      folder().Write("other.safetensors", OneTensor("a"));
  for (const std::string& name : std::vector<std::string>{
           outside, "../other.safetensors", "x/../../other.safetensors", ""}) {
    folder().Write("m/model.safetensors.index.json",
                   absl::StrFormat(R"({"weight_map": {"a": "%s"}})", name));
    EXPECT_THAT(OpenPath("m"), Refused("inside its own folder"));
  }
}

TEST_F(OpenCheckpointTest, OpensHuggingFacesCache) {
  folder().Write("blobs/1", R"({"weight_map": {"a": "part.safetensors"}})");
  folder().Write("blobs/2", OneTensor("a"));
  folder().Write("snapshots/old/model.safetensors", OneTensor("stale"));
  folder().Write("snapshots/new/._model.safetensors", "written by macOS");
  const std::filesystem::path snapshot = folder().path() / "snapshots/new";
  std::filesystem::create_symlink("../../blobs/1",
                                  snapshot / "model.safetensors.index.json");
  std::filesystem::create_symlink("../../blobs/2",
                                  snapshot / "part.safetensors");
  EXPECT_THAT(NamesIn("snapshots/new"), ElementsAre("a"));
  EXPECT_THAT(OpenPath(), Refused("2 checkpoints (new, old)"));
  folder().Write("refs/main", "new\n");
  EXPECT_THAT(NamesIn(), ElementsAre("a"));
  std::filesystem::remove(folder().path() / "blobs/2");
  EXPECT_THAT(OpenPath(), Refused("link to ../../blobs/2", Code::kNotFound));
}

}  // namespace
}  // namespace berth::test
