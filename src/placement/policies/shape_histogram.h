#ifndef BERTH_PLACEMENT_POLICIES_SHAPE_HISTOGRAM_H_
#define BERTH_PLACEMENT_POLICIES_SHAPE_HISTOGRAM_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "placement/policies/node.h"

namespace berth::internal {

// Counts shapes in bounded memory. Those whose amounts agree in their leading
// bits count as one, and fewer bits are compared whenever the table fills.
class ShapeHistogram {
 public:
  static constexpr size_t kMaxEntries = 1024;

  struct Entry {
    // The largest amounts among the shapes counted, so where it fits all do.
    Shape shape = {};
    uint64_t count = 0;
  };

  void Add(const Shape& shape);

  // In order of shape.
  std::vector<Entry> Entries() const;

 private:
  void Merge(const Entry& entry);

  // At first, amounts within a part in a thousand or so are alike.
  int leading_bits_ = 10;
  std::map<Shape, Entry> entries_;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_POLICIES_SHAPE_HISTOGRAM_H_
