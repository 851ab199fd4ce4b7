// `ulimit -u` does not apply to root, and counts the user's other processes. So
// this program overrides pthread_create, and makes it fail on demand.

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <future>
#include <memory>

#include "berth/berth.h"
#include "berth/caf.h"
#include "berth/recorder.h"
#include "cluster/rig.h"
#include "limits/process.h"

namespace {

// How many more pthread_create calls succeed. Negative once one has failed.
std::atomic<int> threads_left = INT_MAX;

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* options,
                              void* (*function)(void*),
                              void* argument) noexcept {
  static const auto kCreate = reinterpret_cast<decltype(&pthread_create)>(
      dlsym(RTLD_NEXT, "pthread_create"));
  return --threads_left < 0 ? EAGAIN
                            : kCreate(thread, options, function, argument);
}

namespace berth::test {
namespace {

auto NamesTheThreadLimit() {
  return StatusIs(Code::kResourceExhausted, HasSubstr("ulimit -u"));
}

ptrdiff_t RunningThreads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"),
                       {});
}

// Runs `call` with 0, 1, 2... new threads allowed, until none is refused. Each
// run must succeed or name the limit, and leak no thread or descriptor.
void ExpectWorksOrNamesTheLimit(const std::function<absl::Status()>& call) {
  const ptrdiff_t threads = RunningThreads();
  const ptrdiff_t descriptors = OpenDescriptors();
  for (int allowed = 0;; ++allowed) {
    SCOPED_TRACE(allowed);
    threads_left = allowed;
    const absl::Status status = call();
    const bool was_refused = threads_left.exchange(INT_MAX) < 0;
    ASSERT_TRUE(Eventually([&] { return RunningThreads() <= threads; }));
    ASSERT_TRUE(Eventually([&] { return OpenDescriptors() <= descriptors; }));
    if (!was_refused) {
      EXPECT_OK(status);
      EXPECT_GT(allowed, 0);
      return;
    }
    EXPECT_THAT(status, testing::AnyOf(IsOk(), NamesTheThreadLimit()));
  }
}

absl::Status CopyThrough(const absl::StatusOr<Service>& service) {
  BERTH_RETURN_IF_ERROR(service.status());
  const Bytes sent = Pattern(kMiB, 1);
  Bytes received(kMiB);
  const auto first = service->device(0).Allocate<uint8_t>(kMiB).Get().value();
  const auto second = service->device(1).Allocate<uint8_t>(kMiB).Get().value();
  EXPECT_OK(service->Copy(first, HostBuf(Bytes(sent))).Get());
  EXPECT_OK(service->Copy(second, first).Get());
  EXPECT_OK(service->Copy(HostBuf<uint8_t>::Borrow(received), second).Get());
  EXPECT_TRUE(SameBytes(received, sent));
  EXPECT_OK(service->AllocatePinned<uint8_t>(1).Get());
  return absl::OkStatus();
}

using ThreadsTest = ClusterTest;

TEST_F(ThreadsTest, AServiceWorksOrNamesTheThreadLimit) {
  ExpectWorksOrNamesTheLimit(
      [] { return CopyThrough(Service::Start({.devices = "cpu=2x4MiB"})); });
}

TEST_F(ThreadsTest, AServiceOrGatewayInACafSystemWorksOrNamesTheLimit) {
  caf::actor_system_config config;
  config.set("scheduler.policy", caf::atom("sharing"));
  caf::actor_system system(config);
  ExpectWorksOrNamesTheLimit([&] {
    return CopyThrough(StartService(system, {.devices = "cpu=2x4MiB"}));
  });
  const auto service = std::make_shared<Service>(
      Service::Start({.devices = "cpu=1MiB"}).value());
  ExpectWorksOrNamesTheLimit(
      [&] { return SpawnGateway(system, service).status(); });
  service->Shutdown();
}

TEST_F(ThreadsTest, AClientWorksOrNamesTheThreadLimit) {
  Serve("cpu=1MiB");
  ExpectWorksOrNamesTheLimit([&] {
    const absl::StatusOr<Cluster> cluster = TryConnect();
    if (cluster.ok()) ExpectServes(*cluster);
    return cluster.status();
  });
}

TEST_F(ThreadsTest, ANodeStartsOrNamesTheThreadLimit) {
  NodeOptions options;
  options.service.devices = "cpu=1MiB";
  options.address = ":0";
  options.credentials = authority_.credentials();
  options.on_event = [](const std::string&) {};
  ExpectWorksOrNamesTheLimit(
      [&] { return ClusterNode::Start(options).status(); });
}

TEST_F(ThreadsTest, CallsThatStartAThreadLaterNameTheLimit) {
  const Service service = Service::Start({.devices = "cpu=1MiB"}).value();
  const Stream stream = Stream::Create(service.device(0)).value();
  threads_left = 0;
  EXPECT_THAT(service.Subscribe([](auto) {}), NamesTheThreadLimit());
  EXPECT_THAT(stream.Call([] {}), NamesTheThreadLimit());
  EXPECT_THAT(Recorder::Start(service, authority_.folder() + "/trace"),
              NamesTheThreadLimit());
  threads_left = INT_MAX;
}

void DestroyInItsCallbackWithNoThreads() {
  auto service = std::make_unique<Service>(
      Service::Start({.devices = "cpu=1MiB"}).value());
  auto all = service->Allocate<char>(kMiB).Get().value();
  threads_left = 0;
  std::promise<void> may_destroy;
  std::promise<void> destroyed;
  service->Allocate<char>(1, {.wait = kLongTimeout}).Then([&](const auto&) {
    may_destroy.get_future().wait();
    service = nullptr;
    destroyed.set_value();
  });
  all = {};
  may_destroy.set_value();
  destroyed.get_future().wait();
  std::_Exit(0);
}

// Runs in a child process, because the service's threads are never joined.
TEST(ThreadsDeathTest, AServiceCanBeDestroyedInItsCallback) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(DestroyInItsCallbackWithNoThreads(), testing::ExitedWithCode(0),
              "ulimit -u");
}

}  // namespace
}  // namespace berth::test
