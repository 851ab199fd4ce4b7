#ifndef BERTH_METRICS_H_
#define BERTH_METRICS_H_

#include <string>

#include "berth/service.h"

namespace berth {

// The HTTP Content-Type for the output of PrometheusMetrics.
inline constexpr char kPrometheusContentType[] =
    "text/plain; version=0.0.4; charset=utf-8";

// The service's metrics, in Prometheus's text format. Thread-safe. Sends no
// request, so it also works on an overloaded, stalled or stopped service. Empty
// for a moved-from service, and in a forked child.
std::string PrometheusMetrics(const Service& service);

}  // namespace berth

#endif  // BERTH_METRICS_H_
