#include "memory/tenant_history.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace berth::internal {
namespace {

std::string_view TextOf(const TenantHistory::Name& name) {
  return name == nullptr ? std::string_view() : *name;
}

}  // namespace

bool TenantHistory::Run::HasSameBytesAs(const Run& other) const {
  return state == other.state && TextOf(tenant) == TextOf(other.tenant);
}

bool TenantHistory::Run::IsForeignTo(std::string_view name) const {
  return state == State::kUsed ? TextOf(tenant) != name
                               : state == State::kUnknown;
}

void TenantHistory::SetTenant(Memory memory, Name tenant) {
  Set(memory, State::kUsed, std::move(tenant));
}

std::vector<TenantHistory::Memory> TenantHistory::ForeignParts(
    Memory memory, std::string_view tenant) const {
  std::vector<Memory> parts;
  std::byte* const end = std::to_address(memory.end());
  auto run = std::prev(runs_.upper_bound(memory.data()));
  for (std::byte* at = memory.data(); at != end;) {
    const bool foreign = run->second.IsForeignTo(tenant);
    std::byte* const next =
        ++run == runs_.end() ? end : std::min(end, run->first);
    if (foreign && !parts.empty() &&
        std::to_address(parts.back().end()) == at) {
      parts.back() = {parts.back().data(), next};
    } else if (foreign) {
      parts.emplace_back(at, next);
    }
    at = next;
  }
  return parts;
}

void TenantHistory::Set(Memory memory, State state, Name tenant) {
  if (memory.empty()) return;
  std::byte* const end = std::to_address(memory.end());
  Run run = {state, std::move(tenant)};
  Run after = RunAt(end);
  runs_.erase(runs_.lower_bound(memory.data()), runs_.upper_bound(end));
  if (!run.HasSameBytesAs(after)) runs_.emplace(end, std::move(after));
  if (!run.HasSameBytesAs(RunAt(memory.data())))
    runs_.emplace(memory.data(), std::move(run));
}

const TenantHistory::Run& TenantHistory::RunAt(std::byte* address) const {
  return std::prev(runs_.upper_bound(address))->second;
}

}  // namespace berth::internal
