// Helpers for the fuzz targets, which check their properties with BERTH_CHECK.

#ifndef BERTH_TESTS_RELIABILITY_FUZZ_FUZZ_TARGET_H_
#define BERTH_TESTS_RELIABILITY_FUZZ_FUZZ_TARGET_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/string_view.h"
#include "core/status_macros.h"

// The entry point of each fuzz target, called by libFuzzer or run_corpus.cc.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace berth::test {

inline absl::string_view AsText(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// Checks that a parse error is InvalidArgument, with a short message that has
// no control characters.
inline void CheckRefusal(const absl::Status& status) {
  constexpr size_t kLongestMessage = 1000;
  BERTH_CHECK(absl::IsInvalidArgument(status));
  BERTH_CHECK(!status.message().empty());
  BERTH_CHECK(status.message().size() <= kLongestMessage);
  BERTH_CHECK(std::none_of(status.message().begin(), status.message().end(),
                           absl::ascii_iscntrl));
}

}  // namespace berth::test

#endif  // BERTH_TESTS_RELIABILITY_FUZZ_FUZZ_TARGET_H_
