#include "bench/published/cluster.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <functional>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/status_macros.h"
#include "workload/traces/csv.h"
#include "workload/traces/line_reader.h"
#include "workload/traces/table.h"
#include "workload/traces/text.h"

namespace berth::published {
namespace {

using internal::Extras;
using internal::Node;
using internal::Shape;
using workload::TableRow;
using Names = std::vector<absl::string_view>;
using RowHandler = std::function<absl::Status(const TableRow&)>;

// Each GPU model takes one bit of Shape::models.
constexpr size_t kMaxModels = 64;

absl::StatusOr<workload::TableLayout> FindColumns(absl::string_view header,
                                                  const Names& names) {
  BERTH_ASSIGN_OR_RETURN(std::vector<std::string> fields,
                         workload::SplitFields(header, ','));
  workload::TableLayout layout = {.width = workload::UsedWidth(fields)};
  for (std::string& field : fields) field = workload::CanonicalName(field);
  for (const absl::string_view name : names) {
    const std::string wanted = workload::CanonicalName(name);
    const auto count = std::count(fields.begin(), fields.end(), wanted);
    // Some of the authors' pod lists have no demands for GPU models.
    if (count == 0 && name == "gpu_spec") continue;
    if (count != 1) {
      return absl::InvalidArgumentError(
          absl::StrCat("the header needs one column named ", name));
    }
    const auto found = std::find(fields.begin(), fields.end(), wanted);
    layout.columns.push_back(
        {name, static_cast<size_t>(found - fields.begin())});
  }
  return layout;
}

absl::Status ReadRows(workload::LineReader& lines, const Names& names,
                      const RowHandler& handle) {
  if (!lines.Next()) return lines.status();
  BERTH_ASSIGN_OR_RETURN(const workload::TableLayout layout,
                         FindColumns(lines.line(), names));
  while (lines.Next()) {
    BERTH_ASSIGN_OR_RETURN(const TableRow row,
                           TableRow::Parse(layout, lines.line()));
    if (!row.blank()) BERTH_RETURN_IF_ERROR(handle(row));
  }
  return lines.status();
}

absl::Status ReadFile(const std::string& path, const Names& names,
                      const RowHandler& handle) {
  const std::string shown = absl::Utf8SafeCHexEscape(path);
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
      std::fopen(path.c_str(), "rb"), std::fclose);
  if (file == nullptr) {
    return absl::NotFoundError(absl::StrCat(shown, ": ", std::strerror(errno)));
  }
  workload::LineReader lines(file.get());
  const absl::Status status = ReadRows(lines, names, handle);
  if (status.ok()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(shown, ":", lines.number(), ": ", status.message()));
}

absl::StatusOr<uint64_t> CountUpTo(const TableRow& row,
                                   absl::string_view column, uint64_t most) {
  BERTH_ASSIGN_OR_RETURN(const uint64_t count, row.Count(column));
  if (count <= most) return count;
  return absl::InvalidArgumentError(
      absl::StrCat(column, " is ", count, ", and the limit is ", most));
}

absl::StatusOr<Extras> ParseExtras(const TableRow& row) {
  BERTH_ASSIGN_OR_RETURN(const uint64_t cpu, row.Count("cpu_milli"));
  BERTH_ASSIGN_OR_RETURN(const uint64_t memory, row.Count("memory_mib"));
  return Extras{cpu, memory};
}

// Adds the node's model to `models` if it is new.
absl::StatusOr<Node> ParseNode(const TableRow& row,
                               std::vector<std::string>& models) {
  Node node;
  BERTH_ASSIGN_OR_RETURN(node.extras, ParseExtras(row));
  BERTH_ASSIGN_OR_RETURN(node.gpus,
                         CountUpTo(row, "gpu", internal::kMaxNodeGpus));
  std::fill_n(node.free.begin(), node.gpus, kWholeGpu);
  const absl::string_view model = row.Text("model");
  const size_t index =
      std::find(models.begin(), models.end(), model) - models.begin();
  if (index == kMaxModels) {
    return absl::InvalidArgumentError(
        absl::StrCat("there are more than ", kMaxModels, " models"));
  }
  if (index == models.size()) models.emplace_back(model);
  node.model = uint64_t{1} << index;
  return node;
}

// The bit mask of the GPU models in `spec`. Unknown models match no node.
uint64_t ParseSpec(absl::string_view spec,
                   const std::vector<std::string>& models) {
  if (spec.empty()) return internal::kAnyModel;
  uint64_t allowed = 0;
  for (const absl::string_view name : absl::StrSplit(spec, '|')) {
    const auto found = std::find(models.begin(), models.end(),
                                 absl::StripAsciiWhitespace(name));
    if (found != models.end()) {
      allowed |= uint64_t{1} << (found - models.begin());
    }
  }
  return allowed;
}

absl::StatusOr<Shape> ParsePod(const TableRow& row,
                               const std::vector<std::string>& models) {
  Shape pod = {.models = ParseSpec(row.Text("gpu_spec"), models)};
  BERTH_ASSIGN_OR_RETURN(pod.extras, ParseExtras(row));
  BERTH_ASSIGN_OR_RETURN(pod.gpus,
                         CountUpTo(row, "num_gpu", internal::kMaxNodeGpus));
  BERTH_ASSIGN_OR_RETURN(pod.share, CountUpTo(row, "gpu_milli", kWholeGpu));
  return pod;
}

}  // namespace

uint64_t ClusterTrace::Demand() const {
  uint64_t demand = 0;
  for (const Shape& pod : pods) demand += pod.gpus * pod.share;
  return demand;
}

uint64_t ClusterTrace::Capacity() const {
  uint64_t capacity = 0;
  for (const Node& node : nodes) capacity += node.TotalFree();
  return capacity;
}

absl::StatusOr<ClusterTrace> ReadCluster(const std::string& pods_path,
                                         const std::string& nodes_path) {
  ClusterTrace cluster;
  std::vector<std::string> models;
  BERTH_RETURN_IF_ERROR(ReadFile(
      nodes_path, {"cpu_milli", "memory_mib", "gpu", "model"},
      [&](const TableRow& row) -> absl::Status {
        BERTH_ASSIGN_OR_RETURN(const Node node, ParseNode(row, models));
        cluster.nodes.push_back(node);
        return absl::OkStatus();
      }));
  BERTH_RETURN_IF_ERROR(
      ReadFile(pods_path,
               {"cpu_milli", "memory_mib", "num_gpu", "gpu_milli", "gpu_spec"},
               [&](const TableRow& row) -> absl::Status {
                 BERTH_ASSIGN_OR_RETURN(const Shape pod, ParsePod(row, models));
                 cluster.pods.push_back(pod);
                 return absl::OkStatus();
               }));
  return cluster;
}

}  // namespace berth::published
