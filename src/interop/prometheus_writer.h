#ifndef BERTH_INTEROP_PROMETHEUS_WRITER_H_
#define BERTH_INTEROP_PROMETHEUS_WRITER_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/counters.h"

namespace berth::internal {

// Builds a page in Prometheus's text format. Using prometheus-cpp instead
// would add a dependency to every program that links Berth.
class PrometheusWriter {
 public:
  using Labels = std::vector<std::pair<absl::string_view, std::string>>;

  // Starts a metric; Add its samples next. `type`: gauge, counter or histogram.
  void Begin(absl::string_view name, absl::string_view type,
             absl::string_view help);

  void Add(const Labels& labels, uint64_t value) {
    AddLine("", labels, absl::StrCat(value));
  }
  // The bucket bounds and the sum are divided by `divisor`, to convert units.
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
