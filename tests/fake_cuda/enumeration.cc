#include "fake_cuda/enumeration.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace fake_cuda::internal {
namespace {

// The UUID as nvidia-smi prints it after "GPU-".
std::string UuidText(int physical) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const char byte : UuidOf(physical).bytes) {
    text += kDigits[static_cast<uint8_t>(byte) / 16];
    text += kDigits[static_cast<uint8_t>(byte) % 16];
  }
  for (const size_t place : {20, 16, 12, 8}) text.insert(place, 1, '-');
  return text;
}

std::optional<int> FindByUuid(std::string_view prefix, int gpus) {
  if (prefix.empty()) return std::nullopt;
  std::optional<int> match;
  for (int physical = 0; physical < gpus; ++physical) {
    if (!UuidText(physical).starts_with(prefix)) continue;
    if (match.has_value()) return std::nullopt;
    match = physical;
  }
  return match;
}

std::optional<int> FindByEntry(std::string_view entry, int gpus) {
  if (entry.starts_with("GPU-") || entry.starts_with("MIG-")) {
    return FindByUuid(entry.substr(4), gpus);
  }
  entry.remove_prefix(std::min(entry.find_first_not_of(' '), entry.size()));
  int index = -1;
  std::from_chars(entry.data(), entry.data() + entry.size(), index);
  if (index < 0 || index >= gpus) return std::nullopt;
  return index;
}

}  // namespace

CUuuid UuidOf(int physical) {
  CUuuid uuid;
  std::memset(uuid.bytes, 0xFA, sizeof(uuid.bytes));
  // Byte 3 differs too, so that the first group of digits is a unique prefix.
  uuid.bytes[3] = uuid.bytes[15] = static_cast<char>(physical);
  return uuid;
}

CUresult Enumerate(State& state) {
  if (const char* variable = std::getenv("CUDA_VISIBLE_DEVICES")) {
    std::vector<Gpu> visible;
    std::istringstream entries(variable);
    for (std::string entry; std::getline(entries, entry, ',');) {
      const std::optional<int> physical = FindByEntry(entry, state.config.gpus);
      if (!physical.has_value()) break;
      if (std::ranges::count(visible, *physical, &Gpu::physical) > 0) {
        return CUDA_ERROR_INVALID_DEVICE;
      }
      visible.push_back(state.gpus[*physical]);
    }
    state.gpus = std::move(visible);
  }
  return state.gpus.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

}  // namespace fake_cuda::internal
