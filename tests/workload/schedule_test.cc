#include "workload/schedule.h"

#include "support/matchers.h"
#include "workload/read_text.h"

namespace berth::workload {
namespace {

using ::testing::ElementsAre;

TraceEvent In(size_t request) { return {TraceEvent::Kind::kArrival, request}; }
TraceEvent Out(size_t request) {
  return {TraceEvent::Kind::kDeparture, request};
}

TEST(ScheduleTest, AtEqualTimesDeparturesGoFirstThenFileOrder) {
  const Trace trace = TraceOf("0,10,5\n1,20,4\n5,25,2\n5,1,1\n");
  EXPECT_THAT(Schedule(trace), ElementsAre(In(0), In(1), Out(0), Out(1), In(2),
                                           In(3), Out(3), Out(2)));
  EXPECT_EQ(PeakDemand(trace), 30);
}

TEST(ScheduleTest, ARequestOfNoDurationDepartsBeforeTheNextArrives) {
  const Trace trace = TraceOf("0,10,0\n0,7,0\n");
  EXPECT_THAT(Schedule(trace), ElementsAre(In(0), Out(0), In(1), Out(1)));
  EXPECT_EQ(PeakDemand(trace), 10);
}

TEST(ScheduleTest, ARequestMayDepartAtTheEndOfTime) {
  EXPECT_THAT(Schedule(TraceOf("0,1,9223372036854775.807\n")),
              ElementsAre(In(0), Out(0)));
}

}  // namespace
}  // namespace berth::workload
