#include "bench/host_cost/shared_writes.h"

#include <dlfcn.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "bench/host_cost/write_trace.h"
#include "bench/measure.h"
#include "bench/team.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

// The writes of each caller.
using Traces = std::vector<std::vector<MemoryWrite>>;

// Traces `work(caller)` on each thread of `team`, one thread at a time, so that
// no retry of a compare-and-swap is counted. Appends to `traces`.
absl::Status TraceEachCaller(ThreadTeam& team,
                             const std::function<void(size_t)>& work,
                             Traces& traces) {
  std::mutex turn;
  const auto trace = [&](size_t caller) -> absl::Status {
    const std::lock_guard lock(turn);
    BERTH_ASSIGN_OR_RETURN(const std::vector<MemoryWrite> writes,
                           TraceWrites([&] { work(caller); }));
    traces[caller].insert(traces[caller].end(), writes.begin(), writes.end());
    return absl::OkStatus();
  };
  return team.Time(trace).status();
}

// Runs `work` while the device actor is blocked in a driver call. That models a
// busy actor: an idle one would have to be woken for each copy.
absl::Status WhileActorIsBusy(const NullGpu& gpu, const BerthCopies& other,
                              const std::function<absl::Status()>& work) {
  std::atomic<bool> entered = false;
  std::atomic<bool> released = false;
  const ScopedCopyHook hook(gpu.driver, [&] {
    entered = true;
    entered.notify_one();
    released.wait(false);
  });
  Future<void> held = other.Copy(0);
  entered.wait(false);
  absl::Status status = work();
  released = true;
  released.notify_all();
  status.Update(held.Get());
  // The hook must outlive the copies that `work` has queued.
  status.Update(gpu.service.device(0).Synchronize().Get());
  return status;
}

struct SharedWrites {
  size_t plain = 0;
  size_t atomic = 0;
  std::map<uintptr_t, size_t> atomic_by_instruction;
};

SharedWrites FindSharedWrites(const Traces& traces) {
  std::map<uintptr_t, std::set<size_t>> writers;
  for (size_t caller = 0; caller < traces.size(); ++caller) {
    for (const MemoryWrite& write : traces[caller]) {
      writers[write.cache_line].insert(caller);
    }
  }
  SharedWrites shared;
  for (const std::vector<MemoryWrite>& trace : traces) {
    for (const MemoryWrite& write : trace) {
      if (writers[write.cache_line].size() == 1) continue;
      ++(write.atomic ? shared.atomic : shared.plain);
      if (write.atomic) ++shared.atomic_by_instruction[write.instruction];
    }
  }
  return shared;
}

// Formats `address` as FILE+OFFSET, which addr2line can look up.
std::string NameInstruction(uintptr_t address) {
  Dl_info file = {};
  if (dladdr(reinterpret_cast<void*>(address), &file) == 0) return "unknown";
  return absl::StrFormat(
      "%s+%#x", std::filesystem::path(file.dli_fname).filename().string(),
      address - reinterpret_cast<uintptr_t>(file.dli_fbase));
}

std::string Describe(const SharedWrites& shared, size_t copies) {
  std::string text = absl::StrFormat(
      "also %.2f plain writes to such lines; the atomic ones are at",
      Divide(shared.plain, copies));
  for (const auto& [instruction, count] : shared.atomic_by_instruction) {
    absl::StrAppendFormat(&text, " %s (%.2f)", NameInstruction(instruction),
                          Divide(count, copies));
  }
  return text;
}

// Checks the tracer on known writes: missing some would give a good figure.
absl::Status CheckTracer(ThreadTeam& team, size_t callers) {
  alignas(64) std::atomic<int> counter = 0;
  Traces traces(callers);
  BERTH_RETURN_IF_ERROR(TraceEachCaller(
      team, [&](size_t /*caller*/) { ++counter; }, traces));
  const size_t found = FindSharedWrites(traces).atomic;
  if (found == callers) return absl::OkStatus();
  return absl::InternalError(absl::StrFormat(
      "single-stepping found %d of %d known atomic writes", found, callers));
}

}  // namespace

absl::Status CountSharedWrites(const NullGpu& gpu) {
  const Traffic warm_up = {.threads = gpu.settings.Scale<size_t>(8, 2),
                           .in_flight = 256,
                           .passes = gpu.settings.Scale<size_t>(8, 1)};
  const size_t callers = warm_up.threads;
  const size_t blocks_each = 1024;
  const size_t traced_each = gpu.settings.Scale<size_t>(64, 4);
  ThreadTeam team(callers);
  BERTH_RETURN_IF_ERROR(CheckTracer(team, callers));
  BERTH_ASSIGN_OR_RETURN(
      const BerthCopies other,
      gpu.CheckedCopies({.block_bytes = 4096}, [](const BerthCopies& one) {
        return one.Copy(0).Get();
      }));
  BERTH_ASSIGN_OR_RETURN(
      const BerthCopies copies,
      gpu.CheckedCopies({.block_bytes = 4096, .blocks = callers * blocks_each},
                        [&](const BerthCopies& all) {
                          const auto send = [&](size_t caller) {
                            return all.Send(warm_up, caller);
                          };
                          return team.Time(send).status();
                        }));

  // Aligned, so that the benchmark itself shares no line between callers.
  struct alignas(64) Request {
    Future<void> future;
    absl::Status status;
  };
  std::vector<Request> requests(callers * traced_each);
  const auto send = [&](size_t caller) {
    for (size_t i = 0; i < traced_each; ++i) {
      requests[caller * traced_each + i].future =
          copies.Copy(caller * blocks_each + i);
    }
  };
  const auto take_replies = [&](size_t caller) {
    for (size_t i = 0; i < traced_each; ++i) {
      Request& request = requests[caller * traced_each + i];
      request.status = request.future.Get();
    }
  };
  Traces traces(callers);
  BERTH_RETURN_IF_ERROR(WhileActorIsBusy(
      gpu, other, [&] { return TraceEachCaller(team, send, traces); }));
  BERTH_RETURN_IF_ERROR(TraceEachCaller(team, take_replies, traces));
  for (const Request& request : requests) BERTH_RETURN_IF_ERROR(request.status);

  const SharedWrites shared = FindSharedWrites(traces);
  gpu.report.Add({.name = "host-cost/shared-atomic-writes",
                  .unit = "a copy",
                  .berth = Divide(shared.atomic, requests.size()),
                  .target = AtMost(2),
                  .note = Describe(shared, requests.size())});
  return absl::OkStatus();
}

}  // namespace berth::bench
