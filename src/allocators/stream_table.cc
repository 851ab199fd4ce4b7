#include "allocators/stream_table.h"

namespace berth::internal {

void StreamTable::Insert(Key key, Entry& entry) {
  // Keep the table sparse, as each collision costs a mispredicted branch.
  constexpr size_t kBucketsPerEntry = 16;
  if (++size_ * kBucketsPerEntry > arrays_.back().size()) Grow();
  entry.handle_ = key.handle;
  entry.ordinal_and_group_ = OrdinalAndGroup(key);
  AddToBucket(entry);
}

void StreamTable::Erase(Entry& entry) {
  Link* link = &BucketOf(entry.handle_, entry.ordinal_and_group_);
  while (*link != &entry) link = &link->load()->next_;
  *link = entry.next_.load();
  entry.ordinal_and_group_ = kNoKey;
  --size_;
}

void StreamTable::AddToBucket(Entry& entry) {
  Link& bucket = BucketOf(entry.handle_, entry.ordinal_and_group_);
  entry.next_ = bucket.load();
  bucket = &entry;
}

void StreamTable::Grow() {
  constexpr size_t kFirstBuckets = 128;
  const Link* const old = buckets_;
  const size_t old_count = arrays_.empty() ? 0 : arrays_.back().size();
  buckets_ =
      arrays_.emplace_back(old_count == 0 ? kFirstBuckets : 2 * old_count)
          .data();
  mask_ = arrays_.back().size() - 1;
  for (size_t i = 0; i < old_count; ++i) {
    for (Entry* entry = old[i]; entry != nullptr;) {
      Entry* const next = entry->next_;
      AddToBucket(*entry);
      entry = next;
    }
  }
}

}  // namespace berth::internal
