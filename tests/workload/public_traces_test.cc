// The readers against the public traces, which are not part of this repository.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <ostream>
#include <string>

#include "support/matchers.h"
#include "workload/schedule.h"
#include "workload/traces/read_trace.h"

namespace berth::workload {
namespace {

struct Totals {
  const char* path;
  size_t requests;
  uint64_t bytes;
  uint64_t peak_bytes;

  friend std::ostream& operator<<(std::ostream& out, const Totals& totals) {
    return out << totals.path;
  }
};

using PublicTraceTest = testing::TestWithParam<Totals>;

TEST_P(PublicTraceTest, HasTheKnownTotals) {
  const Totals& expected = GetParam();
  const std::string path =
      std::string(BERTH_SHARED_DIR "/traces/") + expected.path;
  if (!std::filesystem::exists(path)) GTEST_SKIP() << "no trace at " << path;

  ASSERT_OK_AND_ASSIGN(const Trace trace, ReadTraceFile(path));
  EXPECT_EQ(trace.requests.size(), expected.requests);
  EXPECT_EQ(trace.total_bytes, expected.bytes);
  EXPECT_EQ(PeakDemand(trace), expected.peak_bytes);
  EXPECT_EQ(trace.title_lines, 0);
}

INSTANTIATE_TEST_SUITE_P(
    All, PublicTraceTest,
    testing::Values(Totals{"alibaba-gpu-2023/openb_pod_list_default.csv", 7064,
                           510597791744000, 5502087987200},
                    Totals{"azure-llm-2023/AzureLLMInferenceTrace_conv.csv",
                           19366, 3485879762944, 12805210112},
                    Totals{"mooncake/conversation_trace.jsonl", 12031,
                           19530470391808, 152913838080},
                    Totals{"minimalloc/A.1048576.csv", 154, 15071232, 1048576},
                    Totals{"minimalloc/B.1048576.csv", 170, 17871872, 1048576},
                    Totals{"minimalloc/C.1048576.csv", 203, 21476352, 1039360},
                    Totals{"minimalloc/D.1048576.csv", 213, 7328768, 986112},
                    Totals{"minimalloc/E.1048576.csv", 215, 25556992, 1048576},
                    Totals{"minimalloc/F.1048576.csv", 296, 20930560,
                           1048576}));

}  // namespace
}  // namespace berth::workload
