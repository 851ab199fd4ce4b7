#include "cli/run_berth.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "core/status_macros.h"

namespace berth::cli {

ProgramResult RunBerth(const std::vector<std::string>& arguments,
                       const RunOptions& options) {
  const ScratchFolder folder;
  const std::string in = folder.Write("in", options.input);
  const std::string out = folder.Write("out", "");
  const std::string err = folder.Write("err", "");

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const auto redirect = [&](int fd, const std::string& path, int mode) {
    posix_spawn_file_actions_addopen(&actions, fd, path.c_str(),
                                     mode | O_NOCTTY, 0);
  };
  redirect(STDIN_FILENO, in, O_RDONLY);
  redirect(STDOUT_FILENO, options.out_path.empty() ? out : options.out_path,
           O_WRONLY);
  redirect(STDERR_FILENO, options.err_path.empty() ? err : options.err_path,
           O_WRONLY);

  std::vector<std::string> words = {"env"};
  words.insert(words.end(), options.environment.begin(),
               options.environment.end());
  if (options.max_file_bytes) {
    words.insert(
        words.end(),
        {"prlimit", "--fsize=" + std::to_string(*options.max_file_bytes)});
  }
  words.emplace_back(BERTH_PROGRAM);
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> argv(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();

  pid_t child = 0;
  BERTH_CHECK(posix_spawnp(&child, argv[0], &actions, nullptr, argv.data(),
                           environ) == 0);
  posix_spawn_file_actions_destroy(&actions);
  int status = 0;
  BERTH_CHECK(waitpid(child, &status, 0) == child);
  return {.status =
              WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          .out = ReadFile(out),
          .err = ReadFile(err)};
}

}  // namespace berth::cli
