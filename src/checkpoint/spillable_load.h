// Lets a kSpillable buffer's pages be read again from the checkpoint's files.

#ifndef BERTH_CHECKPOINT_SPILLABLE_LOAD_H_
#define BERTH_CHECKPOINT_SPILLABLE_LOAD_H_

#include <cstddef>
#include <span>

#include "absl/status/statusor.h"
#include "berth/internal/view.h"
#include "checkpoint/header.h"
#include "checkpoint/load_plan.h"
#include "memory/spill/file_backing.h"

namespace berth::internal {

// Where the tensors of the load's allocation number `buffer` come from. Blocks.
absl::StatusOr<FileBacking> BackingOf(const CheckpointContents& contents,
                                      std::span<const PlannedTensor> tensors,
                                      size_t buffer);

// Makes a new spillable buffer's pages count as clean copies of `files`, even
// before they are loaded, so that they can be dropped at any time. While this
// object lives, copies into the buffer must write what the files hold.
class SpillableLoad {
 public:
  SpillableLoad(View buffer, FileBacking files);
  SpillableLoad(const SpillableLoad&) = delete;
  SpillableLoad& operator=(const SpillableLoad&) = delete;
  ~SpillableLoad();

 private:
  const View buffer_;
};

}  // namespace berth::internal

#endif  // BERTH_CHECKPOINT_SPILLABLE_LOAD_H_
