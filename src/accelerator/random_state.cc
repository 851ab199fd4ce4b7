#include "accelerator/random_state.h"

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "berth/random.h"
#include "core/status_macros.h"

namespace berth {
namespace {

// The tag in a saved RandomState. The "v1" is the version of the format.
constexpr absl::string_view kFormat = "berth-philox4x32-10-v1";

}  // namespace

absl::Status internal::CheckRandomOffset(uint64_t offset) {
  if (offset % kPhiloxBlockWords == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("the offset is %d, and must be a multiple of %d", offset,
                      kPhiloxBlockWords));
}

std::string RandomState::Save() const {
  return absl::StrCat(kFormat, " ", seed, " ", offset);
}

absl::StatusOr<RandomState> RandomState::Load(std::string_view text) {
  const absl::string_view line =
      absl::StripAsciiWhitespace({text.data(), text.size()});
  const std::vector<absl::string_view> words =
      absl::StrSplit(line, absl::MaxSplits(' ', 2));
  RandomState state;
  if (words.size() != 3 || !absl::SimpleAtoi(words[1], &state.seed) ||
      !absl::SimpleAtoi(words[2], &state.offset) || state.Save() != line) {
    constexpr size_t kMaxQuoted = 80;
    return absl::InvalidArgumentError(
        absl::StrFormat("\"%s\" is not of the form \"%s SEED OFFSET\"",
                        absl::CHexEscape(line.substr(0, kMaxQuoted)), kFormat));
  }
  BERTH_RETURN_IF_ERROR(internal::CheckRandomOffset(state.offset));
  return state;
}

}  // namespace berth
