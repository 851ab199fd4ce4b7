// Usage: exit_in_flight DEVICES [SCENARIO]
//
// Ends the process with live buffers and copies in flight. By default it
// returns from main with a static Service. The exit status is 0 if all is well,
// 1 if the set-up failed, and 2 if a request had the wrong answer or none.

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "berth/berth.h"
#include "berth/current.h"

namespace {

using berth::Service;

std::atomic<int> unanswered = 0;

// Calls a function when it is destroyed.
struct AtDestruction {
  ~AtDestruction() {
    if (function) function();
  }
  std::function<void()> function;
};

// These globals are constructed before cuInit, so they are destroyed after the
// driver has shut down, in reverse order.
AtDestruction last_check{[] {
  if (unanswered != 0) _exit(2);
}};
std::vector<berth::DeviceRef<char>> dropped_last;
std::optional<Service> service;
std::optional<Service> second_service;
std::vector<berth::DeviceRef<char>> dropped_first;
std::optional<berth::Stream> stream;
std::optional<berth::Event> event;
std::optional<berth::Arena> arena;
AtDestruction late_use;

void Require(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status << '\n';
  _exit(1);
}

template <typename T>
T Require(absl::StatusOr<T> result) {
  Require(result.status());
  return *std::move(result);
}

void Expect(berth::Future<void> request, absl::StatusCode code) {
  ++unanswered;
  std::move(request).Then([code](const absl::Status& status) {
    if (status.code() != code) _exit(2);
    --unanswered;
  });
}

void StartCopies(const Service& on) {
  constexpr size_t kBytes = size_t{256} << 10;
  std::vector<berth::DeviceRef<char>> buffers(100);
  for (auto& buffer : buffers)
    buffer = Require(on.Allocate<char>(kBytes).Get());
  for (size_t i = 0; i < buffers.size(); ++i) {
    Expect(on.Copy(buffers[i], berth::HostBuf<char>(kBytes)),
           absl::StatusCode::kOk);
    (i % 2 == 0 ? dropped_first : dropped_last).push_back(buffers[i]);
  }
}

void StaticService(const berth::Options& options) {
  service = Require(Service::Start(options));
  StartCopies(*service);
}

// Forks with copies in flight. Both processes return from main.
void Fork(const berth::Options& options) {
  StaticService(options);
  const pid_t child = fork();
  int outcome = 0;
  if (child == 0) {
    unanswered = 0;
  } else if (waitpid(child, &outcome, 0) != child || outcome != 0) {
    _exit(2);
  }
}

// Never destroys the service, as in Berth's allocator hooks.
void Leaked(const berth::Options& options) {
  static const auto* const leaked =
      new Service(Require(Service::Start(options)));
  StartCopies(*leaked);
}

// Runs three services, the first of which starts before cuInit.
void Several(const berth::Options& options) {
  second_service = Require(Service::Start({.devices = "cpu=64MiB"}));
  Leaked(options);
  StaticService(options);
}

// Calls exit() in a callback. No later callback can run, so a static destructor
// checks through the futures that the copies ended.
void FromCallback(const berth::Options& options) {
  service = Require(Service::Start(options));
  const auto buffer = Require(service->Allocate<char>(size_t{1} << 20).Get());
  static auto* const copies = new std::vector<berth::Future<void>>();
  late_use.function = [] {
    for (berth::Future<void>& copy : *copies) {
      if (!copy.Get().ok()) _exit(2);
    }
  };
  static std::atomic<bool> has_callback = false;
  service->device(0)
      .Submit([](const berth::Stream&) { has_callback.wait(false); }, {}, {})
      .Then([buffer](const absl::Status&) {
        for (int i = 0; i < 50; ++i) {
          copies->push_back(
              service->Copy(buffer, berth::HostBuf<char>(buffer.size())));
        }
        std::exit(0);
      });
  has_callback = true;
  has_callback.notify_one();
  while (true) pause();
}

// A static destructor uses the service, and objects that were made from it.
void LateUse(const berth::Options& options) {
  StaticService(options);
  const berth::Device device = service->device(0);
  stream = Require(berth::Stream::Create(device));
  event = Require(berth::Event::Create(device));
  arena.emplace(device);
  void* const scratch = Require(arena->Allocate(64, *stream));
  berth::SetStream(*stream);
  late_use.function = [device, scratch] {
    if (!absl::IsFailedPrecondition(service->Fill(dropped_first[0], 0).Get()) ||
        !absl::IsFailedPrecondition(device.Allocate<int>(1).Get().status()) ||
        !arena->Free(scratch, *stream).ok()) {
      _exit(2);
    }
    // These calls must not crash, but fail if the driver has shut down by now.
    const berth::StreamGuard guard(*stream);
    berth::CurrentStream(device).IgnoreError();
    berth::SetStream(*stream);
    event->Record(*stream).IgnoreError();
    stream->Synchronize().IgnoreError();
    Service::Start().IgnoreError();
  };
}

berth::Options WithShortStallTimeout(berth::Options options) {
  options.stall_timeout = absl::Milliseconds(500);
  return options;
}

// A copy and an arena's block each wait for a stream that never ends.
void WaitForEver(const Service& on, berth::Arena& blocks) {
  const berth::Stream endless = Require(berth::Stream::Create(on.device(0)));
  const auto buffer = Require(on.Allocate<char>(1).Get());
  void* const block = Require(blocks.Allocate(64));
  Require(endless.Call([] {
    while (true) pause();
  }));
  Expect(on.Fill(buffer, 0, {.after = endless}), absl::StatusCode::kCancelled);
  Require(blocks.Free(block, endless));
}

void EndlessStream(const berth::Options& options) {
  service = Require(Service::Start(WithShortStallTimeout(options)));
  WaitForEver(*service, arena.emplace(service->device(0)));
}

// Exits during a callback that runs for longer than `stall_timeout`.
void SlowCallback(const berth::Options& options) {
  service = Require(Service::Start(WithShortStallTimeout(options)));
  ++unanswered;
  static std::atomic<bool> has_callback = false;
  service->device(0)
      .Submit([](const berth::Stream&) { has_callback.wait(false); }, {}, {})
      .Then([](const absl::Status&) {
        absl::SleepFor(absl::Milliseconds(1500));
        --unanswered;
      });
  has_callback = true;
  has_callback.notify_one();
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)(const berth::Options&)> scenarios = {
      {"static", StaticService},
      {"fork", Fork},
      {"leaked", Leaked},
      {"several", Several},
      {"from_callback", FromCallback},
      {"late_use", LateUse},
      {"endless_stream", EndlessStream},
      {"slow_callback", SlowCallback},
  };
  const auto scenario = scenarios.find(argc > 2 ? argv[2] : "static");
  if (argc < 2 || scenario == scenarios.end()) {
    std::cerr << "usage: exit_in_flight DEVICES [SCENARIO]\n";
    return 1;
  }
  scenario->second({.devices = argv[1]});
  return 0;
}
