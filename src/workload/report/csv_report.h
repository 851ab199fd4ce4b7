// Simulations as CSV. Every row carries its settings, so that files can be
// joined. Columns may be added at the end.

#ifndef BERTH_WORKLOAD_REPORT_CSV_REPORT_H_
#define BERTH_WORKLOAD_REPORT_CSV_REPORT_H_

#include <string>

#include "workload/report/results.h"

namespace berth::workload {

// A header, and a row for each run.
std::string ToCsv(const SimulateReport& report);
std::string ToCsv(const ClusterReport& report);

// A row for each device at each sample of the run's timeline.
std::string TimelineHeader();
void AppendTimeline(const SimulateReport::Run& run, std::string& csv);

// A row for each of the run's decisions.
std::string DecisionsHeader();
void AppendDecisions(const Trace& trace, const SimulateReport::Run& run,
                     std::string& csv);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_REPORT_CSV_REPORT_H_
