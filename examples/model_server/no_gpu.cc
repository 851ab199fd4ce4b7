// Stands in for score.cu in a build without the CUDA Toolkit, where every
// device is a cpu one.

#include "score.h"

absl::Status LaunchScore(int /*ordinal*/, void* /*stream*/, Weights /*weights*/,
                         uint64_t /*prompt*/, uint64_t* /*total*/) {
  return absl::UnimplementedError("this program was built without CUDA");
}
