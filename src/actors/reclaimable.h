#ifndef BERTH_ACTORS_RECLAIMABLE_H_
#define BERTH_ACTORS_RECLAIMABLE_H_

#include <memory>
#include <utility>
#include <vector>

#include "core/weak_list.h"

namespace berth::internal {

// A holder of a pool's memory that may have some to spare, such as an arena.
// The pool calls ReleaseUnused before refusing an allocation.
class Reclaimable {
 public:
  virtual ~Reclaimable() = default;
  // Whether ReleaseUnused could free anything. Must be quick.
  virtual bool MayHaveSpare() const { return true; }
  // Returns unused memory to the pool. Called on a worker thread.
  virtual void ReleaseUnused() = 0;
};

class ReclaimableList : public WeakList<Reclaimable> {
 public:
  std::vector<std::shared_ptr<Reclaimable>> WithSpare() {
    std::vector<std::shared_ptr<Reclaimable>> found;
    for (const std::weak_ptr<Reclaimable>& weak : All()) {
      std::shared_ptr<Reclaimable> one = weak.lock();
      if (one != nullptr && one->MayHaveSpare())
        found.push_back(std::move(one));
    }
    return found;
  }
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_RECLAIMABLE_H_
