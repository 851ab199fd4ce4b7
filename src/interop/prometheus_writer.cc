#include "interop/prometheus_writer.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace berth::internal {

void PrometheusWriter::Begin(absl::string_view name, absl::string_view type,
                             absl::string_view help) {
  name_ = absl::StrCat("berth_", name);
  absl::StrAppend(&text_, "# HELP ", name_, " ", help, "\n# TYPE ", name_, " ",
                  type, "\n");
}

void PrometheusWriter::Add(Labels labels, const Histogram& histogram,
                           double divisor) {
  const auto scaled = [divisor](uint64_t value) {
    return absl::StrFormat("%.15g", static_cast<double>(value) / divisor);
  };
  uint64_t count = 0;
  labels.emplace_back("le", "");
  for (size_t i = 0; i < histogram.buckets(); ++i) {
    count += histogram.count_in(i);
    labels.back().second =
        i + 1 < histogram.buckets() ? scaled(histogram.end_of(i)) : "+Inf";
    AddLine("_bucket", labels, absl::StrCat(count));
  }
  labels.pop_back();
  AddLine("_sum", labels, scaled(histogram.sum()));
  AddLine("_count", labels, absl::StrCat(count));
}

void PrometheusWriter::AddLine(absl::string_view suffix, const Labels& labels,
                               absl::string_view value) {
  absl::StrAppend(&text_, name_, suffix);
  const char* separator = "{";
  for (const auto& [name, text] : labels) {
    absl::StrAppend(&text_, std::exchange(separator, ","), name, "=\"",
                    absl::StrReplaceAll(
                        text, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}}),
                    "\"");
  }
  absl::StrAppend(&text_, labels.empty() ? " " : "} ", value, "\n");
}

}  // namespace berth::internal
