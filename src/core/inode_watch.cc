#include "core/inode_watch.h"

#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <map>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "berth/file_descriptor.h"

namespace berth::internal {

// Counts the events of every watched inode. A user may have only 128 inotify
// instances by default, so a process has one.
class InodeWatch::Inotify {
 public:
  // A forked child gets its own, or it would read its parent's events.
  static Inotify& OfThisProcess() {
    static std::mutex mutex;
    static auto& all = *new std::map<pid_t, Inotify>();
    const std::lock_guard lock(mutex);
    return all[getpid()];
  }

  int Add(int descriptor) {
    const std::lock_guard lock(mutex_);
    if (events_.get() < 0)
      events_ = FileDescriptor(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
    const int watch = inotify_add_watch(
        events_.get(), absl::StrCat("/proc/self/fd/", descriptor).c_str(),
        kWrites | IN_ATTRIB | IN_MOVE_SELF);
    if (watch >= 0) ++inodes_[watch].watchers;
    return watch;
  }

  void Remove(int watch) {
    const std::lock_guard lock(mutex_);
    if (--inodes_[watch].watchers != 0) return;
    inodes_.erase(watch);
    inotify_rm_watch(events_.get(), watch);
  }

  Events Read(int watch) {
    const std::lock_guard lock(mutex_);
    // Events on a file have no name, so they all have this size.
    std::array<char, sizeof(inotify_event)> bytes;
    while (read(events_.get(), bytes.data(), bytes.size()) > 0) {
      inotify_event event;
      std::memcpy(&event, bytes.data(), sizeof(event));
      if ((event.mask & IN_Q_OVERFLOW) != 0) {
        for (auto& [any, inode] : inodes_) ++inode.seen.writes;
      } else if (const auto found = inodes_.find(event.wd);
                 found != inodes_.end()) {
        Events& seen = found->second.seen;
        ++((event.mask & kWrites) != 0 ? seen.writes : seen.others);
      }
    }
    return inodes_[watch].seen;
  }

 private:
  // A write through a mapping raises no IN_MODIFY.
  static constexpr uint32_t kWrites = IN_MODIFY | IN_CLOSE_WRITE;

  struct Inode {
    size_t watchers = 0;
    Events seen = {};
  };

  std::mutex mutex_;
  FileDescriptor events_;
  std::map<int, Inode> inodes_;
};

InodeWatch::InodeWatch(int descriptor)
    : inotify_(Inotify::OfThisProcess()),
      watch_(inotify_.Add(descriptor)),
      before_(watch_ < 0 ? Events() : inotify_.Read(watch_)) {}

InodeWatch::~InodeWatch() {
  if (watch_ >= 0) inotify_.Remove(watch_);
}

bool InodeWatch::OnlyMetadataChanged() const {
  if (watch_ < 0) return false;
  const Events now = inotify_.Read(watch_);
  return now.writes == before_.writes && now.others != before_.others;
}

}  // namespace berth::internal
