#include "backend/cuda/features.h"

#include <cstdlib>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace berth::internal::cuda {

absl::StatusOr<FeatureNames> ReadDisabledFeatures() {
  FeatureNames disabled;
  const char* const list = std::getenv("BERTH_CUDA_DISABLE");
  if (list == nullptr) return disabled;
  const FeatureNames known = {
      kVirtualMemory.name, kPinnedVirtualMemory.name, kGpudirectRdma.name,
      kPeerAccess.name,    kBatchCopy.name,           kCopyKernel.name,
      kUniformFill.name,   kShareableMemory.name,     kGraphs.name,
      kPinning.name,       kCoherentHostMemory.name};
  for (absl::string_view item :
       absl::StrSplit(list, absl::ByAnyChar(", \t\r\n"), absl::SkipEmpty())) {
    const std::string name = absl::AsciiStrToLower(item);
    if (name == "all") {
      disabled = known;
    } else if (const auto found = known.find(name); found != known.end()) {
      disabled.insert(*found);
    } else {
      return absl::InvalidArgumentError(absl::StrFormat(
          "BERTH_CUDA_DISABLE has \"%s\", which is no feature; there are %s, "
          "and all",
          absl::Utf8SafeCHexEscape(item), absl::StrJoin(known, ", ")));
    }
  }
  return disabled;
}

}  // namespace berth::internal::cuda
