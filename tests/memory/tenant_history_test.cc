#include "memory/tenant_history.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <string>

namespace berth::internal {
namespace {

TEST(TenantHistoryTest, MatchesAModelThatKeepsATenantForEachByte) {
  constexpr size_t kMemoryBytes = 64;
  // Three tenants, then "?" for unknown contents and "0" for zeroed memory.
  const std::array<std::string, 5> names = {"", "a", "b", "?", "0"};
  std::array<std::byte, kMemoryBytes> memory = {};
  std::array<std::string, kMemoryBytes> model;
  TenantHistory history;
  std::mt19937 random(1);
  for (int step = 0; step < 20000; ++step) {
    const size_t begin = random() % kMemoryBytes;
    const size_t size = random() % (kMemoryBytes - begin + 1);
    const std::span range = std::span(memory).subspan(begin, size);

    const std::string& asker = names[random() % 3];
    std::array<bool, kMemoryBytes> foreign = {};
    const std::byte* last_end = nullptr;
    for (const auto part : history.ForeignParts(range, asker)) {
      ASSERT_GT(part.data(), last_end);
      last_end = part.data() + part.size();
      std::fill_n(foreign.begin() + (part.data() - memory.data()), part.size(),
                  true);
    }
    for (size_t i = 0; i < kMemoryBytes; ++i) {
      ASSERT_EQ(foreign[i], i >= begin && i < begin + size &&
                                model[i] != asker && model[i] != "0")
          << "byte " << i << " at step " << step;
    }

    const std::string& name = names[random() % names.size()];
    std::ranges::fill(std::span(model).subspan(begin, size), name);
    if (name == "?") {
      history.SetUnknown(range);
    } else if (name == "0") {
      history.SetZero(range);
    } else {
      history.SetTenant(
          range, name.empty() ? nullptr : std::make_shared<std::string>(name));
    }
  }
}

}  // namespace
}  // namespace berth::internal
