#ifndef BERTH_CORE_INODE_WATCH_H_
#define BERTH_CORE_INODE_WATCH_H_

#include <cstdint>

namespace berth::internal {

// Tells writes to an open file from changes to its names or permissions, which
// stat cannot: both set the status-change time, and a writer can restore the
// modification time. Thread-safe.
class InodeWatch {
 public:
  explicit InodeWatch(int descriptor);
  InodeWatch(const InodeWatch&) = delete;
  InodeWatch& operator=(const InodeWatch&) = delete;
  ~InodeWatch();

  // Whether the file has been renamed, linked, deleted or given new attributes
  // since construction, and has not been written. False if that is not known:
  // at the limit on inotify watches, or for changes by another machine.
  bool OnlyMetadataChanged() const;

 private:
  class Inotify;

  struct Events {
    uint64_t writes = 0;
    uint64_t others = 0;
  };

  Inotify& inotify_;
  // Negative if the file could not be watched.
  const int watch_;
  const Events before_;
};

}  // namespace berth::internal

#endif  // BERTH_CORE_INODE_WATCH_H_
