#include "memory/holder_table.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/printable.h"
#include "core/size.h"

namespace berth::internal {
namespace {

// How many tenants an error names, and how many labels of each.
constexpr size_t kMostHoldersNamed = 3;

}  // namespace

void Ranking::Add(std::string_view name, uint64_t bytes) {
  auto entry = bytes_.find(name);
  if (entry == bytes_.end()) entry = bytes_.emplace(name, 0).first;
  Set(entry, entry->second + bytes);
}

void Ranking::Subtract(std::string_view name, uint64_t bytes) {
  const auto entry = bytes_.find(name);
  Set(entry, entry->second - bytes);
}

uint64_t Ranking::BytesOf(std::string_view name) const {
  const auto entry = bytes_.find(name);
  return entry == bytes_.end() ? 0 : entry->second;
}

std::vector<NamedBytes> Ranking::Largest(size_t count) const {
  std::vector<NamedBytes> largest;
  for (const auto& [bytes, name] : by_size_) {
    if (largest.size() == count) break;
    largest.push_back({std::string(name), bytes});
  }
  return largest;
}

void Ranking::Set(Totals::iterator entry, uint64_t bytes) {
  auto node = by_size_.extract({entry->second, entry->first});
  entry->second = bytes;
  if (bytes == 0) {
    bytes_.erase(entry);
  } else if (node.empty()) {
    by_size_.emplace(bytes, entry->first);
  } else {
    node.value().first = bytes;
    by_size_.insert(std::move(node));
  }
}

uint64_t HolderTable::BytesOf(std::string_view tenant) const {
  return tenant.empty() ? total_bytes_ - tenants_bytes_
                        : tenants_.BytesOf(tenant);
}

void HolderTable::AddNamed(std::string_view tenant, std::string_view label,
                           uint64_t bytes) {
  if (bytes == 0) return;
  if (!tenant.empty()) {
    tenants_bytes_ += bytes;
    tenants_.Add(tenant, bytes);
  }
  if (!label.empty()) labels_by_tenant_[std::string(tenant)].Add(label, bytes);
}

void HolderTable::SubtractNamed(std::string_view tenant, std::string_view label,
                                uint64_t bytes) {
  if (bytes == 0) return;
  if (!tenant.empty()) {
    tenants_bytes_ -= bytes;
    tenants_.Subtract(tenant, bytes);
  }
  if (label.empty()) return;
  const auto labels = labels_by_tenant_.find(tenant);
  labels->second.Subtract(label, bytes);
  if (labels->second.empty()) labels_by_tenant_.erase(labels);
}

std::string HolderTable::Describe(std::string_view viewer) const {
  if (viewer.empty() && tenants_.empty() && labels_by_tenant_.empty())
    return "";
  std::vector<NamedBytes> shown;
  if (viewer.empty()) shown = tenants_.Largest(kMostHoldersNamed);
  shown.push_back({std::string(viewer), BytesOf(viewer)});
  std::ranges::stable_sort(shown, std::greater(), &NamedBytes::bytes);

  std::vector<std::string> parts;
  uint64_t rest = total_bytes_;
  for (const NamedBytes& tenant : shown) {
    if (tenant.bytes == 0) continue;
    parts.push_back(DescribeTenant(tenant));
    rest -= tenant.bytes;
  }
  if (rest != 0) parts.push_back("other tenants hold " + FormatSize(rest));
  return absl::StrJoin(parts, ", ");
}

std::string HolderTable::DescribeTenant(const NamedBytes& tenant) const {
  std::string text = absl::StrCat(
      tenant.name.empty() ? "buffers with no tenant hold "
                          : "tenant " + QuoteName(tenant.name) + " holds ",
      FormatSize(tenant.bytes));
  const auto labels = labels_by_tenant_.find(tenant.name);
  if (labels == labels_by_tenant_.end()) return text;
  const auto append = [](std::string* out, const NamedBytes& label) {
    absl::StrAppend(out, FormatSize(label.bytes), " in ",
                    QuoteName(label.name));
  };
  return absl::StrCat(
      text, " (",
      absl::StrJoin(labels->second.Largest(kMostHoldersNamed), ", ", append),
      ")");
}

}  // namespace berth::internal
