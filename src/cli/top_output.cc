#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "cli/console.h"
#include "cli/output.h"
#include "cli/results.h"
#include "cli/text_table.h"
#include "core/size.h"

namespace berth::cli {
namespace {

using internal::FormatSize;

uint64_t UsedBytes(const DeviceLoad& load) {
  return internal::SaturatingSub(load.total_bytes, load.free_bytes);
}

std::string UsageBar(const DeviceLoad& load) {
  constexpr int kWidth = 10;
  const double share = static_cast<double>(UsedBytes(load)) /
                       std::max(1.0, static_cast<double>(load.total_bytes));
  return absl::StrFormat("[%-*s] %3.0f%%", kWidth,
                         std::string(std::lround(share * kWidth), '#'),
                         100 * share);
}

// A table of the devices that have had spillable buffers, or nothing.
std::string SpillingToText(const std::vector<NodeStats>& nodes) {
  TextTable table({{"device"},
                   {"spillable"},
                   {"spilled"},
                   {"moves out"},
                   {"moves in"},
                   {"waited"}});
  bool any = false;
  for (const NodeStats& node : nodes) {
    for (const auto& device : node.devices) {
      const SpillStats& spill = device.memory.spill;
      if (spill.spillable_bytes == 0 && spill.spilled_bytes == 0 &&
          spill.moves_out == 0) {
        continue;
      }
      any = true;
      table.AddRow(
          {absl::StrCat(device.index), FormatSize(spill.spillable_bytes),
           FormatSize(spill.spilled_bytes), absl::StrCat(spill.moves_out),
           absl::StrCat(spill.moves_in),
           absl::StrFormat("%.3f s",
                           static_cast<double>(spill.wait_nanoseconds) / 1e9)});
    }
  }
  return any ? absl::StrCat("\n", table.ToString()) : "";
}

// A table of the largest holders, or nothing.
std::string LargestHoldersToText(const std::vector<NodeStats>& nodes) {
  constexpr size_t kShown = 10;
  HoldersResult holders =
      SumHolders(nodes, {kHolderColumns.begin(), kHolderColumns.end()});
  if (holders.rows.empty()) return "";
  if (holders.rows.size() <= kShown) return absl::StrCat("\n", ToText(holders));
  holders.rows.resize(kShown);
  return absl::StrCat("\n", ToText(holders),
                      "(`berth holders` shows the rest)\n");
}

std::string TruncateLines(const std::string& text, size_t most_lines) {
  std::vector<absl::string_view> lines = absl::StrSplit(text, '\n');
  lines.pop_back();
  if (lines.size() <= most_lines) return text;
  const size_t all = lines.size();
  lines.resize(std::max<size_t>(most_lines, 2) - 1);
  return absl::StrFormat("%s\n(%d more lines)\n", absl::StrJoin(lines, "\n"),
                         all - lines.size());
}

}  // namespace

std::string ToText(const std::vector<NodeStats>& nodes, size_t most_lines) {
  TextTable table({{"device"},
                   {"node", kLeft},
                   {"clients"},
                   {"in use", kLeft},
                   {"total"},
                   {"buffers"},
                   {"queued"},
                   {"health", kLeft}});
  std::string down;
  size_t up = 0;
  uint64_t used = 0;
  uint64_t total = 0;
  for (const NodeStats& node : nodes) {
    if (!node.status.ok()) {
      absl::StrAppend(&down, node.address, ": ",
                      Printable(node.status.message()), "\n");
      continue;
    }
    ++up;
    for (const auto& [index, properties, load, memory] : node.devices) {
      used += UsedBytes(load);
      total += load.total_bytes;
      table.AddRow({absl::StrCat(index), node.address,
                    absl::StrCat(node.clients), UsageBar(load),
                    FormatSize(load.total_bytes),
                    absl::StrCat(memory.buffers.current),
                    absl::StrCat(load.queue_depth), HealthName(load.health)});
    }
  }
  return TruncateLines(
      absl::StrFormat("%d of %d nodes are up, with %s of %s in use\n%s\n%s%s%s",
                      up, nodes.size(), FormatSize(used), FormatSize(total),
                      down, table.ToString(), SpillingToText(nodes),
                      LargestHoldersToText(nodes)),
      most_lines);
}

}  // namespace berth::cli
