#include "core/block.h"

namespace berth::internal {

absl::Status Block::RecordUse(const View& /*view*/, StreamView /*stream*/) {
  return absl::InvalidArgumentError("RecordUse is for device memory");
}

absl::StatusOr<int> Block::Export(const View& /*view*/) {
  return absl::InvalidArgumentError(
      "only a buffer that was allocated as kShareable, and is not empty, can "
      "be exported");
}

void Block::DropUser() {
  uint64_t users = users_.load(std::memory_order_relaxed);
  do {
    // The last unsharded user merges the shards before dropping its own
    // reference, so the block stays alive during the merge.
    if (users == kSharded + 1 &&
        users_.compare_exchange_strong(users, kMerging + 1)) {
      MergeShards();
      users = users_.load(std::memory_order_relaxed);
    }
  } while (users == kSharded + 1 ||
           !users_.compare_exchange_weak(users, users - 1,
                                         std::memory_order_acq_rel));
  if (users != 1) return;
  OnUseChanged();
  DropHold();
}

void Block::OpenShards() {
  if (was_sharded_.exchange(true)) return;
  shards_ = std::make_unique<CountShards>();
  users_.fetch_add(kSharded);
  open_shards_.store(shards_.get(), std::memory_order_release);
}

void Block::MergeShards() {
  holds_.fetch_add(kMerging);
  open_shards_.store(nullptr, std::memory_order_release);
  holds_.fetch_add(shards_->Close(CountShards::kHolds) - kMerging);
  users_.fetch_add(shards_->Close(CountShards::kUsers) - kMerging);
}

bool Hold::ReleaseUnlessLast() {
  if (!block_->TryAddToShard(CountShards::kHolds, -1)) {
    uint64_t holds = block_->holds_.load(std::memory_order_relaxed);
    do {
      if (holds == 1) return false;
    } while (!block_->holds_.compare_exchange_weak(holds, holds - 1,
                                                   std::memory_order_acq_rel));
  }
  block_ = nullptr;
  return true;
}

}  // namespace berth::internal
