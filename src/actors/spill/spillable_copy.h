#ifndef BERTH_ACTORS_SPILL_SPILLABLE_COPY_H_
#define BERTH_ACTORS_SPILL_SPILLABLE_COPY_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "actors/spill/page_hold.h"
#include "actors/spill/spill_context.h"
#include "memory/spill/location.h"
#include "transfer/job.h"
#include "transfer/transfer.h"

namespace berth::internal {

// Runs one op of kind kSpillable, which its copy engine has found ready. The
// op's bytes are read and written wherever they are: on the device, in the host
// copy or in a file. Only a write to an absent page with no host copy needs
// memory, on the device or the host. The copy goes in parts, and a part keeps
// its pages from moving while it runs.
//
// One thread at a time has the copy: a device's actor, or the spill actor.
class SpillableCopy : public std::enable_shared_from_this<SpillableCopy> {
 public:
  // The pages that keep the copy from going on.
  struct Obstacle {
    BufferRange pages = {};
    // If false, the pages are moving. If true, they are to be written, but are
    // absent and have no host copy.
    bool needs_memory = false;
  };

  static void Start(const SpillContext& context, RefPtr<Transfer> transfer,
                    uint32_t op);

  SpillableCopy(const SpillContext& context, RefPtr<Transfer> transfer,
                uint32_t op);

  int device() const { return transfer_->ops[op_].device; }

  // Sends the next part, or ends the op. If it can do neither, it returns why,
  // and must be called again.
  std::optional<Obstacle> TryContinue();

  // Makes the next TryContinue end the op.
  void Fail(const absl::Status& why) { transfer_->Fail(why); }
  // Keeps `hold` until the next part has ended.
  void Keep(std::shared_ptr<PageHold> hold) { hold_ = std::move(hold); }
  // From now on, absent pages get host memory even if the device seems to have
  // room for them.
  void PreferHost() { prefers_host_ = true; }
  bool prefers_host() const { return prefers_host_; }

 private:
  // Pages in one state, which this copy keeps from moving.
  struct Window {
    Extent pages;
    SpillTable::PageState state;
  };

  // The op's source or destination.
  struct End {
    // Null for a source of zeros.
    Block* block = nullptr;
    // Null unless `block` is spillable.
    SpillableBuffer* buffer = nullptr;
    bool written = false;
    // The pages from the op's lowest address to its highest.
    Extent span = {};
    std::vector<Window> windows = {};
  };

  static End MakeEnd(Block* block, Extent bytes, bool written);
  void Continue();
  // Where the first of `bytes` is. A destination with no block is not to be
  // written. Returns nullopt if the part must end here.
  std::optional<Location> Locate(End& end, Extent bytes);
  bool OpenWindow(End& end, Extent bytes);
  void CloseWindows();

  const SpillContext& context_;
  const RefPtr<Transfer> transfer_;
  const uint32_t op_;
  // The pieces that are still to be copied.
  Job rest_;
  End from_;
  End to_;
  Obstacle obstacle_;
  std::shared_ptr<PageHold> hold_;
  bool prefers_host_ = false;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_SPILL_SPILLABLE_COPY_H_
