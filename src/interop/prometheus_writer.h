#ifndef BERTH_INTEROP_PROMETHEUS_WRITER_H_
#define BERTH_INTEROP_PROMETHEUS_WRITER_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/counters.h"

namespace berth::internal {

// Builds a page in Prometheus's text format. It is not prometheus-cpp, which
// every program that links Berth would then need for these few lines.
class PrometheusWriter {
 public:
  using Labels = std::vector<std::pair<absl::string_view, std::string>>;

  // Starts a metric, whose samples follow. `type` is gauge, counter or
  // histogram.
  void Begin(absl::string_view name, absl::string_view type,
             absl::string_view help);

  void Add(const Labels& labels, uint64_t value) {
    AddLine("", labels, absl::StrCat(value));
  }
  // Each of its values is divided by `divisor`.
  void Add(Labels labels, const Histogram& histogram, double divisor);

  std::string Take() && { return std::move(text_); }

 private:
  void AddLine(absl::string_view suffix, const Labels& labels,
               absl::string_view value);

  std::string name_;
  std::string text_;
};

}  // namespace berth::internal

#endif  // BERTH_INTEROP_PROMETHEUS_WRITER_H_
