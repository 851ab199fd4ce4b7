// The fixture of the suite that every back end must pass. BERTH_TEST_BACKEND
// names the back end, cpu by default. The tests skip if that back end has no
// hardware, unless BERTH_TEST_REQUIRE_BACKEND is set, and fail if it is broken.

#ifndef BERTH_TESTS_CONFORMANCE_CONFORMANCE_H_
#define BERTH_TESTS_CONFORMANCE_CONFORMANCE_H_

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "backend/registry.h"
#include "support/service_test.h"

namespace berth::test {

// If device 0 lacks `capability`, expects that `call` returns Unimplemented,
// and skips the rest of the test.
#define NEEDS(capability, call)                        \
  if (!can().capability) {                             \
    EXPECT_THAT(call, StatusIs(Code::kUnimplemented)); \
    GTEST_SKIP() << "the back end lacks " #capability; \
  }

// Keeps a stream busy with a host function, until it is released or destroyed.
//
// A CUDA driver may run no other stream's work while a host function runs, and
// calls such as cuMemFree wait for the function. So a test must not wait for a
// copy or free memory to the driver meanwhile. If a test does, the function
// returns after kTimeout, so that the test fails rather than hangs.
class Blocker {
 public:
  explicit Blocker(const Stream& stream) {
    EXPECT_OK(
        stream.Call([state = state_, released = state_->released.get_future()] {
          state->gave_up =
              released.wait_for(kTimeout) == std::future_status::timeout;
        }));
  }
  Blocker(const Blocker&) = delete;
  Blocker& operator=(const Blocker&) = delete;
  ~Blocker() { Release(); }

  void Release() {
    if (state_ == nullptr) return;
    EXPECT_FALSE(state_->gave_up) << "the test waited for the blocked stream";
    std::exchange(state_, nullptr)->released.set_value();
  }

 private:
  static constexpr std::chrono::seconds kTimeout{10};

  struct State {
    std::promise<void> released;
    std::atomic<bool> gave_up = false;
  };

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

// How long a test waits to check that something does not happen.
inline constexpr absl::Duration kMoment = absl::Milliseconds(5);

class Conformance : public ServiceTest {
 protected:
  static std::string BackendName() {
    const char* name = std::getenv("BERTH_TEST_BACKEND");
    return name == nullptr ? "cpu" : name;
  }

  void SetUp() override {
    ASSERT_OK_AND_ASSIGN(const auto* entry,
                         internal::FindBackend(BackendName()));
    backend_ = entry->backend.get();
    const auto sizes = backend_->Enumerate();
    if (absl::IsNotFound(sizes.status()) &&
        std::getenv("BERTH_TEST_REQUIRE_BACKEND") == nullptr) {
      GTEST_SKIP() << sizes.status();
    }
    ASSERT_OK(sizes);
    sizes_ = *sizes;
    KeepContextsAlive();
  }

  internal::Backend& backend() { return *backend_; }
  bool HasRoomFor(uint64_t bytes) const {
    return backend_->overcommits() || sizes_.front() >= bytes + kGiB;
  }

  // Returns a list of `count` devices of `bytes` each, which alternate between
  // the first two physical processors if there are two.
  std::string Devices(int count, uint64_t bytes) const {
    std::string list;
    for (int i = 0; i < count; ++i) {
      absl::StrAppend(&list, i == 0 ? "" : ",", BackendName(), ":",
                      sizes_.size() > 1 ? i % 2 : 0, "=", bytes);
    }
    return list;
  }
  void Start(int count, uint64_t bytes, Options options = {}) {
    options.devices = Devices(count, bytes);
    StartWith(options);
  }

  // Checks a condition that needs the back end to see that a stream is idle.
  // OpenCL learns that only from a marker, and on a busy machine the driver can
  // take longer over it than Berth waits.
  static bool OnceStreamsAreSeenIdle(const std::function<bool()>& condition) {
    return BackendName() == "opencl" ? Eventually(condition) : condition();
  }

  const Capabilities& can() { return device().properties().capabilities; }

 private:
  // Each test's service would otherwise destroy the GPU's context, and creating
  // a context is slow. Binding a thread to a GPU retains its context until the
  // process ends. The calling thread's previous binding is restored.
  void KeepContextsAlive() {
    void* const binding = backend_->SaveBinding();
    const int used = std::min(static_cast<int>(sizes_.size()), 2);
    for (int ordinal = 0; ordinal < used; ++ordinal) {
      EXPECT_OK(backend_->Bind(ordinal, backend::Binding::kCreate));
    }
    backend_->RestoreBinding(binding);
  }

  internal::Backend* backend_ = nullptr;
  std::vector<uint64_t> sizes_;
};

}  // namespace berth::test

#endif  // BERTH_TESTS_CONFORMANCE_CONFORMANCE_H_
