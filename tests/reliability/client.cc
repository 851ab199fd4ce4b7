#include "reliability/client.h"

#include <cstdlib>
#include <iostream>
#include <string>

#include "support/bytes.h"

namespace berth::test {

Device Client::AnyDevice() {
  return service_.device(static_cast<int>(Below(service_.device_count())));
}

size_t Client::AnySize() { return 16 * (1 + Below(uint64_t{1} << Below(13))); }

bool Client::Check(const absl::Status& status) {
  witness_(action_, status);
  return status.ok();
}

void Client::Expect(bool holds, std::string_view promise) {
  if (!holds) witness_(action_, absl::Status(kBreach, std::string(promise)));
}

void Client::ExpectBytes(std::span<const uint8_t> actual,
                         std::span<const uint8_t> expected) {
  const testing::AssertionResult same = SameBytes(actual, expected);
  Expect(same, same.message());
}

void Client::GiveUp() const {
  std::cerr << "a request of the errand " << action_ << " had no reply in "
            << kPatience << '\n';
  std::abort();
}

}  // namespace berth::test
