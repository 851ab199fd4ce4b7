#ifndef BERTH_WORKLOAD_REPORT_HTML_REPORT_H_
#define BERTH_WORKLOAD_REPORT_HTML_REPORT_H_

#include <string>

#include "workload/report/results.h"

namespace berth::workload {

// A self-contained page, with no script and no external resources.
std::string ToHtml(const SimulateReport& report);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_REPORT_HTML_REPORT_H_
