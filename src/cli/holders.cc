#include "cli/holders.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cli/console.h"
#include "cli/output.h"
#include "cli/text_table.h"
#include "core/size.h"

namespace berth::cli {

HoldersResult SumHolders(const std::vector<NodeStats>& nodes,
                         std::vector<HolderColumn> by) {
  HoldersResult result = {std::move(by), {}};
  std::map<std::vector<std::string>, size_t> row_of;
  for (const NodeStats& node : nodes) {
    for (const Holder& holder : node.holders) {
      std::vector<std::string> key;
      key.reserve(result.by.size());
      for (const HolderColumn& column : result.by)
        key.push_back(holder.*column.member);
      const auto [entry, is_new] = row_of.emplace(key, result.rows.size());
      if (is_new || key.empty()) {
        result.rows.push_back(holder);
        continue;
      }
      result.rows[entry->second].bytes += holder.bytes;
      result.rows[entry->second].buffers += holder.buffers;
    }
  }
  std::ranges::stable_sort(result.rows, std::greater(), &Holder::bytes);
  return result;
}

std::string ToText(const HoldersResult& result) {
  const bool has_device = result.by.empty();
  const std::vector<HolderColumn> shown =
      has_device ? std::vector(kHolderColumns.begin(), kHolderColumns.end())
                 : result.by;
  std::vector<TextTable::Column> headings = {{"held"}, {"buffers"}};
  if (has_device) headings.push_back({"device"});
  for (const HolderColumn& column : shown)
    headings.push_back({column.name, kLeft});
  TextTable table(headings);
  for (const Holder& holder : result.rows) {
    std::vector<std::string> cells = {internal::FormatSize(holder.bytes),
                                      absl::StrCat(holder.buffers)};
    if (has_device) cells.push_back(absl::StrCat(holder.device));
    for (const HolderColumn& column : shown) {
      const std::string& text = holder.*column.member;
      cells.push_back(text.empty() ? "-" : Printable(text));
    }
    table.AddRow(std::move(cells));
  }
  return table.ToString();
}

}  // namespace berth::cli
