#include "core/object_cache.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <set>
#include <thread>

namespace berth::internal {
namespace {

struct CachedObject {
  std::array<char, 64> bytes;
};

TEST(ObjectCacheTest, ObjectsFreedOnAnotherThreadAreReusedOnceEach) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "nothing is cached under AddressSanitizer";
#endif
  using Cache = ObjectCache<CachedObject>;
  std::set<void*> first;
  for (int i = 0; i < 1000; ++i) first.insert(Cache::Allocate());
  std::jthread([&] { std::ranges::for_each(first, Cache::Free); }).join();
  std::set<void*> second;
  for (int i = 0; i < 700; ++i) second.insert(Cache::Allocate());
  EXPECT_EQ(second.size(), 700);
  EXPECT_TRUE(std::ranges::includes(first, second));
  std::ranges::for_each(second, Cache::Free);
}

}  // namespace
}  // namespace berth::internal
