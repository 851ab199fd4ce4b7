#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <string>

#include "berth/berth.h"
#include "cluster/rig.h"

namespace berth::test {
namespace {

bool Blocks(const std::filesystem::path& task, int signal) {
  std::ifstream status(task / "status");
  for (std::string word; status >> word;) {
    uint64_t mask = 0;
    if (word == "SigBlk:" && status >> std::hex >> mask) {
      // A thread that has just exited shows an empty mask, and has no fds.
      return (mask >> (signal - 1) & 1) != 0 ||
             !std::filesystem::exists(task / "fd/1");
    }
  }
  return true;
}

using SignalsTest = ClusterTest;

TEST_F(SignalsTest, BerthsThreadsBlockSignalsSoTheApplicationCanSigwait) {
  AddNode("cpu=2x16MiB", {.on_event = [](const std::string&) {}});
  const Cluster cluster = Connect();
  ExpectServes(cluster);
  const Service& service = nodes_.front().service();
  const Subscription subscription = service.Subscribe([](auto) {}).value();
  const Stream stream = Stream::Create(service.device(0)).value();
  ASSERT_OK(stream.Call([] {}));

  for (const auto& task :
       std::filesystem::directory_iterator("/proc/self/task")) {
    const bool is_ours = task.path().filename() == std::to_string(gettid());
    for (const int signal : {SIGTERM, SIGINT, SIGCHLD, SIGUSR1, SIGRTMIN}) {
      ASSERT_EQ(Blocks(task, signal), !is_ours)
          << std::ifstream(task.path() / "comm").rdbuf();
    }
  }

  sigset_t wanted;
  sigemptyset(&wanted);
  sigaddset(&wanted, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
  kill(getpid(), SIGTERM);
  EXPECT_EQ(sigwaitinfo(&wanted, nullptr), SIGTERM);
  pthread_sigmask(SIG_UNBLOCK, &wanted, nullptr);
}

TEST_F(SignalsTest, BerthsThreadsLeaveFaultSignalsUnblocked) {
  const Service service = Service::Start({.devices = "cpu=1MiB"}).value();
  const Stream stream = Stream::Create(service.device(0)).value();
  sigset_t mask;
  ASSERT_OK(stream.Call([&] { pthread_sigmask(SIG_BLOCK, nullptr, &mask); }));
  ASSERT_OK(stream.Synchronize());
  EXPECT_TRUE(sigismember(&mask, SIGTERM));
  EXPECT_FALSE(sigismember(&mask, SIGSEGV));
  EXPECT_FALSE(sigismember(&mask, SIGBUS));
}

}  // namespace
}  // namespace berth::test
