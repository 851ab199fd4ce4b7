#ifndef BERTH_PLACEMENT_POLICIES_SHAPE_HISTOGRAM_H_
#define BERTH_PLACEMENT_POLICIES_SHAPE_HISTOGRAM_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "placement/policies/node.h"

namespace berth::internal {

// Counts shapes in bounded memory. Shapes whose amounts agree in their leading
// bits share an entry, and fewer bits are compared whenever the table fills.
class ShapeHistogram {
 public:
  static constexpr size_t kMaxEntries = 1024;

  struct Entry {
    // The maximum of the merged shapes, so all of them fit wherever this fits.
    Shape shape = {};
    uint64_t count = 0;
  };

  void Add(const Shape& shape);

  // Sorted by shape.
  std::vector<Entry> Entries() const;

 private:
  void Merge(const Entry& entry);

  // Initially, amounts within about 0.1% of each other share an entry.
  int leading_bits_ = 10;
  std::map<Shape, Entry> entries_;
};

}  // namespace berth::internal

#endif  // BERTH_PLACEMENT_POLICIES_SHAPE_HISTOGRAM_H_
