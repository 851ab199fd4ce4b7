#include "checkpoint/header.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/errors.h"
#include "core/printable.h"

namespace berth::internal {

absl::Status SortAndCheckTensors(std::vector<StoredTensor>& tensors,
                                 uint64_t file_bytes) {
  // An empty tensor goes before another at the same offset.
  const auto position = [](const StoredTensor& tensor) {
    return std::pair(tensor.offset, tensor.info.bytes);
  };
  if (!std::ranges::is_sorted(tensors, {}, position))
    std::ranges::sort(tensors, {}, position);

  uint64_t end = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& [info, offset] = tensors[i];
    if (offset < end) {
      return absl::InvalidArgumentError(
          absl::StrFormat("tensors %s and %s overlap: one ends at byte %d, and "
                          "the other starts "
                          "at byte %d",
                          QuoteName(tensors[i - 1].info.name),
                          QuoteName(info.name), end, offset));
    }
    if (__builtin_add_overflow(offset, info.bytes, &end)) end = UINT64_MAX;
  }
  if (end <= file_bytes) return absl::OkStatus();
  return CutShortError("the tensors in its header", end, file_bytes);
}

absl::Status CutShortError(absl::string_view what, uint64_t needed_bytes,
                           uint64_t file_bytes) {
  return absl::DataLossError(absl::StrFormat(
      "the file is cut short, as by an unfinished download: it has %d bytes, "
      "and needs at least %d for %s",
      file_bytes, needed_bytes, what));
}

absl::Status AboutTensor(absl::string_view name, const absl::Status& status) {
  if (status.ok()) return status;
  return Annotate(status, absl::StrCat("tensor ", QuoteName(name)));
}

absl::Status AboutPath(const std::string& path, const absl::Status& status) {
  return absl::StartsWith(status.message(), path + ":") ||
                 absl::StartsWith(status.message(), path + "/")
             ? status
             : Annotate(status, path);
}

}  // namespace berth::internal
