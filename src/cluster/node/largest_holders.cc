#include "cluster/node/largest_holders.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <tuple>

#include "absl/container/flat_hash_map.h"

namespace berth::cluster {
namespace {

// Adds up the rows that differ only in `column`.
std::vector<HolderView> SumOver(std::span<const HolderView> rows,
                                std::string_view HolderView::*column) {
  using Key =
      std::tuple<int, std::string_view, std::string_view, std::string_view>;
  absl::flat_hash_map<Key, size_t> index_of;
  std::vector<HolderView> sums;
  for (HolderView row : rows) {
    row.*column = "(others)";
    const auto [entry, is_new] = index_of.emplace(
        Key(row.device, row.client, row.tenant, row.label), sums.size());
    if (is_new) {
      sums.push_back(row);
    } else {
      sums[entry->second].bytes += row.bytes;
      sums[entry->second].buffers += row.buffers;
    }
  }
  return sums;
}

}  // namespace

std::vector<Holder> LargestHolders(std::vector<HolderView> rows) {
  // Keeps a statistics reply within a connection's largest message, 4 MiB.
  constexpr ptrdiff_t kMostRows = 1024;
  std::vector<HolderView> kept;
  for (const auto column :
       {&HolderView::label, &HolderView::client, &HolderView::tenant}) {
    if (std::ssize(rows) <= kMostRows) break;
    const auto rest = rows.begin() + kMostRows;
    std::ranges::nth_element(rows, rest, std::greater(), &HolderView::bytes);
    kept.insert(kept.end(), rows.begin(), rest);
    rows = SumOver({rest, rows.end()}, column);
  }
  kept.insert(kept.end(), rows.begin(), rows.end());
  std::ranges::stable_sort(kept, std::greater(), &HolderView::bytes);
  std::vector<Holder> holders;
  holders.reserve(kept.size());
  for (const HolderView& row : kept) {
    holders.push_back({row.device, std::string(row.client),
                       std::string(row.tenant), std::string(row.label),
                       row.bytes, row.buffers});
  }
  return holders;
}

}  // namespace berth::cluster
