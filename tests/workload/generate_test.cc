#include "workload/generate.h"

#include <sstream>
#include <string>

#include "core/size.h"
#include "support/matchers.h"
#include "workload/read_text.h"
#include "workload/schedule.h"

namespace berth::workload {
namespace {

std::string Generated(const GenerateOptions& options) {
  std::ostringstream out;
  GenerateTrace(options, out);
  return out.str();
}

TEST(GenerateTest, GivesTheSameTextEverywhere) {
  EXPECT_EQ(Generated({.requests = 3, .seed = 1}),
            "arrival_us,bytes,duration_us\n"
            "0,3075175,91590\n"
            "235,852608,68045\n"
            "768,92054,177737\n");
}

TEST(GenerateTest, DependsOnTheSeed) {
  EXPECT_NE(Generated({.seed = 1}), Generated({.seed = 2}));
}

TEST(GenerateTest, TheDefaultFitsEasilyInFourGiB) {
  ASSERT_OK_AND_ASSIGN(const Trace trace, ReadText(Generated({})));
  EXPECT_EQ(trace.requests.size(), GenerateOptions().requests);
  EXPECT_LT(PeakDemand(trace), 2 * internal::kGiB);
}

}  // namespace
}  // namespace berth::workload
