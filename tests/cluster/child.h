#ifndef BERTH_TESTS_CLUSTER_CHILD_H_
#define BERTH_TESTS_CLUSTER_CHILD_H_

#include <sys/types.h>

#include <cstdio>
#include <string>
#include <vector>

namespace berth::test {

// A child process that the test reads from and signals. It is killed when this
// object is destroyed, or the test's process dies.
class Child {
 public:
  // With `with_errors`, standard error is read along with the output.
  explicit Child(std::vector<std::string> arguments, bool with_errors = false);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // The next line of output, without the newline. Empty at end of file.
  std::string ReadLine();
  std::string ReadAll();

  void Signal(int signal) const;
  // Sends SIGSTOP, and returns once the process has stopped.
  void Freeze() const;
  // The exit status, or 128 plus the number of a fatal signal.
  int Wait();

 private:
  pid_t process_ = 0;
  std::FILE* output_ = nullptr;
};

}  // namespace berth::test

#endif  // BERTH_TESTS_CLUSTER_CHILD_H_
