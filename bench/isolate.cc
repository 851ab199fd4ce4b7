#include "bench/isolate.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"

namespace berth::bench {
namespace {

// kErrorMark starts the line that carries the child's error message. The status
// code is added to kFirstErrorExit, above the exit statuses of sanitizers.
constexpr char kErrorMark[] = "!";
constexpr int kFirstErrorExit = 100;

[[noreturn]] void BeChild(
    int pipe, const std::function<absl::Status(const LineSink&)>& work) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const LineSink send = [pipe](const std::string& line) {
    dprintf(pipe, "%s\n", absl::StrReplaceAll(line, {{"\n", " "}}).c_str());
  };
  const absl::Status status = work(send);
  if (status.ok()) _exit(0);
  send(absl::StrCat(kErrorMark, status.message()));
  _exit(kFirstErrorExit + status.raw_code());
}

// False if the pipe is still open at `deadline`.
bool ReadLines(int pipe, absl::Time deadline, const LineSink& receive) {
  std::string line;
  while (absl::Now() < deadline) {
    constexpr int kPollMilliseconds = 1000;
    pollfd watch = {.fd = pipe, .events = POLLIN, .revents = 0};
    if (poll(&watch, 1, kPollMilliseconds) <= 0) continue;
    std::array<char, 4096> buffer;
    const ssize_t count = read(pipe, buffer.data(), buffer.size());
    if (count == 0) return true;
    for (ssize_t i = 0; i < count; ++i) {
      if (buffer[i] == '\n') {
        receive(line);
        line.clear();
      } else {
        line += buffer[i];
      }
    }
  }
  return false;
}

}  // namespace

absl::Status Isolate(absl::Duration budget,
                     const std::function<absl::Status(const LineSink&)>& work,
                     const LineSink& receive) {
  std::array<int, 2> ends = {};
  if (pipe(ends.data()) != 0) return absl::ErrnoToStatus(errno, "pipe");
  const auto [read_end, write_end] = ends;
  const pid_t child = fork();
  if (child == 0) BeChild(write_end, work);
  close(write_end);
  if (child < 0) {
    close(read_end);
    return absl::ErrnoToStatus(errno, "fork");
  }

  std::string error;
  const bool ended =
      ReadLines(read_end, absl::Now() + budget, [&](const std::string& line) {
        if (!line.starts_with(kErrorMark)) return receive(line);
        error = line.substr(1);
      });
  close(read_end);
  if (!ended) kill(child, SIGKILL);
  int state = 0;
  waitpid(child, &state, 0);

  if (!ended) {
    return absl::DeadlineExceededError(absl::StrCat(
        "stopped, unfinished, after ", absl::ToInt64Seconds(budget), " s"));
  }
  if (WIFSIGNALED(state)) {
    return absl::InternalError(
        absl::StrCat("crashed: ", strsignal(WTERMSIG(state))));
  }
  const int exit_status = WEXITSTATUS(state);
  if (exit_status == 0) return absl::OkStatus();
  if (error.empty()) {
    return absl::InternalError(absl::StrCat("exit status ", exit_status));
  }
  return {static_cast<absl::StatusCode>(exit_status - kFirstErrorExit), error};
}

}  // namespace berth::bench
