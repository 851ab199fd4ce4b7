#include "reliability/client.h"

#include <cstdlib>
#include <iostream>
#include <string>

#include "support/bytes.h"

namespace berth::test {

Device CheckingClient::AnyDevice() {
  return service_.device(static_cast<int>(Below(service_.device_count())));
}

size_t CheckingClient::AnySize() {
  return 16 * (1 + Below(uint64_t{1} << Below(13)));
}

bool CheckingClient::Check(const absl::Status& status) {
  observer_(action_, status);
  return status.ok();
}

void CheckingClient::Expect(bool holds, std::string_view promise) {
  if (!holds)
    observer_(action_, absl::Status(kViolation, std::string(promise)));
}

void CheckingClient::ExpectBytes(std::span<const uint8_t> actual,
                                 std::span<const uint8_t> expected) {
  const testing::AssertionResult same = SameBytes(actual, expected);
  Expect(same, same.message());
}

void CheckingClient::GiveUp() const {
  std::cerr << "a request of the action " << action_ << " had no reply in "
            << kReplyTimeout << '\n';
  std::abort();
}

}  // namespace berth::test
