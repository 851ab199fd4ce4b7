#include "berth/random.h"
#include "reliability/fuzz/fuzz_target.h"

namespace berth::test {
namespace {

void CheckRandomState(absl::string_view text) {
  const absl::StatusOr<RandomState> state =
      RandomState::Load({text.data(), text.size()});
  if (!state.ok()) return CheckRefusal(state.status());
  BERTH_CHECK(state->offset % 4 == 0);
  // Load accepts only what Save writes, apart from surrounding white space.
  BERTH_CHECK(state->Save() == absl::StripAsciiWhitespace(text));
}

}  // namespace
}  // namespace berth::test

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  berth::test::CheckRandomState(berth::test::AsText(data, size));
  return 0;
}
