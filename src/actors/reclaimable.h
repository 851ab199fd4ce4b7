#ifndef BERTH_ACTORS_RECLAIMABLE_H_
#define BERTH_ACTORS_RECLAIMABLE_H_

#include <memory>
#include <utility>
#include <vector>

#include "core/weak_list.h"

namespace berth::internal {

// Something that holds a pool's memory and may not need all of it, such as an
// arena. The pool asks it for memory before it refuses a request.
class Reclaimable {
 public:
  virtual ~Reclaimable() = default;
  // Whether ReleaseUnused could help. It must be quick.
  virtual bool MayHaveSpare() const { return true; }
  // Drops the memory that it is not using. Called on a worker.
  virtual void ReleaseUnused() = 0;
};

// The reclaimables of one pool. Thread-safe.
class ReclaimableList : public WeakList<Reclaimable> {
 public:
  // The reclaimables that may have memory to spare now.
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
