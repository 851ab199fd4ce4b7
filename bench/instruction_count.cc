#include "bench/instruction_count.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "core/status_macros.h"

namespace berth::bench {
namespace {

// Each single step switches process, which is far quicker on one core.
void StayOnThisCore() {
  cpu_set_t core;
  CPU_ZERO(&core);
  CPU_SET(sched_getcpu(), &core);
  sched_setaffinity(0, sizeof(core), &core);
}

absl::StatusOr<uint64_t> CountSteps(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child < 0) return absl::ErrnoToStatus(errno, "fork");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0) _exit(1);
    raise(SIGSTOP);
    work();
    _exit(0);
  }

  int state = 0;
  waitpid(child, &state, 0);
  if (!WIFSTOPPED(state)) return absl::UnavailableError("ptrace is refused");
  uint64_t steps = 0;
  while (ptrace(PTRACE_SINGLESTEP, child, nullptr, nullptr) == 0) {
    waitpid(child, &state, 0);
    if (WIFEXITED(state)) return steps;
    if (!WIFSTOPPED(state) || WSTOPSIG(state) != SIGTRAP) break;
    ++steps;
  }
  kill(child, SIGKILL);
  waitpid(child, &state, 0);
  return steps == 0 ? absl::UnavailableError("ptrace cannot step here")
                    : absl::InternalError("the counted work crashed");
}

}  // namespace

absl::StatusOr<uint64_t> CountInstructions(const std::function<void()>& work) {
  StayOnThisCore();
  BERTH_ASSIGN_OR_RETURN(const uint64_t overhead, CountSteps([] {}));
  BERTH_ASSIGN_OR_RETURN(const uint64_t steps, CountSteps(work));
  return steps - overhead;
}

}  // namespace berth::bench
