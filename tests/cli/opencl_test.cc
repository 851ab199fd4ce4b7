// The program on the opencl back end.

#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "cli/run_berth.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace berth::cli {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

// Runs `berth devices` on PoCL's one device as a `kind` of
// tests/opencl/layer.h.
ProgramResult ListDevicesOn(const std::string& kind,
                            const std::string& devices = "auto") {
  return RunBerth(
      {"devices", "--devices", devices},
      {.environment = {"CUDA_VISIBLE_DEVICES=", "OCL_ICD_VENDORS=pocl.icd",
                       "OPENCL_LAYERS=" BERTH_OPENCL_LAYER,
                       "BERTH_TEST_OPENCL_DEVICES=" + kind}});
}

TEST(OpenClProgramTest, AutoPassesOverACpuAndAnUnusableGpu) {
  ProgramResult result = ListDevicesOn("cpu");
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.err, HasSubstr("no opencl device is a GPU"));
  EXPECT_THAT(result.out, ContainsRegex("\nopencl:0 +pthread[^\n]+ yes\n"));

  result = ListDevicesOn("old");
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.out,
              ContainsRegex("\nopencl:0 [^\n]+ no: it has neither"));
  EXPECT_THAT(ListDevicesOn("cpu", "xpu").err,
              HasSubstr("none of the 1 opencl devices is an xpu"));
}

TEST(OpenClProgramTest, NoDriverIsNoErrorForAutoButABrokenOneIs) {
  const ScratchFolder empty;
  const RunOptions no_driver = {
      .environment = {"CUDA_VISIBLE_DEVICES=",
                      "OCL_ICD_VENDORS=" + empty.path().string()}};
  const ProgramResult automatic = RunBerth({"devices"}, no_driver);
  EXPECT_EQ(automatic.status, 0);
  EXPECT_THAT(automatic.err, HasSubstr("no OpenCL driver is installed"));
  EXPECT_NE(RunBerth({"devices", "--devices", "opencl"}, no_driver).status, 0);

  const ProgramResult broken = ListDevicesOn("broken");
  EXPECT_NE(broken.status, 0);
  EXPECT_THAT(broken.err, HasSubstr("clGetDeviceIDs failed"));
}

// On PoCL, unless the environment names another driver.
TEST(OpenClProgramTest, ReplaysTheAzureTraceAndVerifiesEveryByte) {
  const std::string trace =
      BERTH_SHARED_DIR "/traces/azure-llm-2023/AzureLLMInferenceTrace_conv.csv";
  if (!std::filesystem::exists(trace)) GTEST_SKIP() << "no trace at " << trace;
  RunOptions options = {.environment = {"POCL_DEVICES=pthread pthread"}};
  if (std::getenv("OCL_ICD_VENDORS") == nullptr)
    options.environment.emplace_back("OCL_ICD_VENDORS=pocl.icd");
  // At the trace's own 128 KiB a token, that would be 3.5 TB.
  const ProgramResult outcome =
      RunBerth({"replay", trace, "--devices", "opencl=2x256MiB", "--payload",
                "all", "--bytes-per-token", "256", "--json"},
               options);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const nlohmann::json result = nlohmann::json::parse(outcome.out);
  EXPECT_EQ(result.at("backend"), "opencl");
  EXPECT_EQ(result.at("placed"), 19366);
  EXPECT_EQ(result.at("bytes_verified"), 3485879762944 / 512);
  EXPECT_EQ(result.at("mismatches"), 0);
}

}  // namespace
}  // namespace berth::cli
