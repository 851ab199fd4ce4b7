// Runs the real service on a simulated machine in virtual time, once per seed.

#include <sys/time.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <span>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "berth/log.h"
#include "simulation/simulation.h"

namespace berth::simulation {
namespace {

constexpr char kUsage[] =
    R"(usage: berth_simulation [--first N] [--seeds COUNT] [--hashes]
       berth_simulation --seed N

Runs COUNT seeds from N on, and prints what they exercised, or with --hashes
the hash of each trace. --seed replays one and prints its trace.
)";

// A run of kSeedsToSeeAll seeds or more fails unless it has counted every event
// in kMustSee, because it would prove too little.
constexpr uint64_t kSeedsToSeeAll = 200;
constexpr std::array kMustSee = {"batch: by kernel",
                                 "batch: over a link",
                                 "checked: a deadline",
                                 "checked: a discard",
                                 "checked: a freed pool",
                                 "checked: a load",
                                 "checked: a migration",
                                 "checked: a range of bytes",
                                 "checked: a residency",
                                 "checked: a save",
                                 "checked: a spill",
                                 "checked: a waiter",
                                 "checked: an idle service",
                                 "checked: no work after a reply",
                                 "client: CopyMany of rows",
                                 "client: drop in use",
                                 "client: kernel under a residency",
                                 "client: open a file again",
                                 "copy: between a file and a device",
                                 "copy: between a file and host memory",
                                 "copy: between files",
                                 "reply: Cancelled",
                                 "reply: DataLoss",
                                 "reply: DeadlineExceeded",
                                 "reply: FailedPrecondition",
                                 "reply: ResourceExhausted",
                                 "reply: draining",
                                 "reply: queue full",
                                 "reply: stalled",
                                 "reply: the driver's error",
                                 "spill: pages went out and came back",
                                 "start: failed"};

struct Arguments {
  uint64_t first = 1;
  uint64_t seeds = 1000;
  bool hashes = false;
  bool trace = false;
};

std::optional<Arguments> Parse(std::span<char*> words) {
  Arguments arguments;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view flag = words[i];
    uint64_t number = 0;
    if (flag == "--hashes") {
      arguments.hashes = true;
      continue;
    }
    if (++i == words.size() || !absl::SimpleAtoi(words[i], &number))
      return std::nullopt;
    if (flag == "--first") {
      arguments.first = number;
    } else if (flag == "--seeds" && number != 0) {
      arguments.seeds = number;
    } else if (flag == "--seed") {
      arguments = {.first = number, .seeds = 1, .hashes = true, .trace = true};
    } else {
      return std::nullopt;
    }
  }
  return arguments;
}

// Formatted in advance, because a signal handler cannot format safely.
std::array<char, 64> crash_message;
size_t crash_message_length = 0;

void OnFatalSignal(int signal) {
  [[maybe_unused]] const ssize_t written =
      write(STDERR_FILENO, crash_message.data(), crash_message_length);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

// Makes a crash, or a loop that spins without virtual time passing, print the
// seed.
void ArmCrashReport(uint64_t seed) {
  crash_message_length =
      absl::SNPrintF(crash_message.data(), crash_message.size(),
                     "seed %d crashed or hung\n", seed);
  const itimerval cpu_limit = {.it_interval = {}, .it_value = {30, 0}};
  setitimer(ITIMER_VIRTUAL, &cpu_limit, nullptr);
}

int Run(const Arguments& arguments) {
  SetLogSink([](LogLevel /*level*/, std::string_view /*message*/) {});
  for (const int signal : {SIGABRT, SIGSEGV, SIGVTALRM})
    std::signal(signal, OnFatalSignal);
  // A save syncs its file, which takes longer on a disk than a whole seed does.
  if (access("/dev/shm", W_OK) == 0) setenv("TMPDIR", "/dev/shm", 1);
  if (arguments.trace) std::setvbuf(stdout, nullptr, _IOLBF, 0);

  Counts counts;
  for (uint64_t i = 0; i < arguments.seeds; ++i) {
    const uint64_t seed = arguments.first + i;
    ArmCrashReport(seed);
    const uint64_t hash = Simulate(seed, counts, arguments.trace);
    if (arguments.hashes) absl::PrintF("seed %d: %016x\n", seed, hash);
  }
  if (arguments.hashes) return 0;

  for (const auto& [what, count] : counts)
    absl::PrintF("%10d  %s\n", count, what);
  for (const char* what : kMustSee) {
    if (arguments.seeds < kSeedsToSeeAll || counts.contains(what)) continue;
    absl::FPrintF(stderr, "no seed got as far as \"%s\"\n", what);
    return 1;
  }
  absl::PrintF("%d seeds passed\n", arguments.seeds);
  return 0;
}

}  // namespace
}  // namespace berth::simulation

int main(int argc, char** argv) {
  const auto arguments = berth::simulation::Parse({argv + 1, argv + argc});
  if (arguments) return berth::simulation::Run(*arguments);
  std::fputs(berth::simulation::kUsage, stderr);
  return 2;
}
