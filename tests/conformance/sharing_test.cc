// Sharing a buffer between processes.

#include "berth/sharing.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <string>
#include <vector>

#include "conformance/conformance.h"

namespace berth::test {
namespace {

constexpr size_t kSharedBytes = 3 * kMiB + 5;

class SharingTest : public Conformance {
 protected:
  absl::StatusOr<DeviceRef<uint8_t>> Shareable(size_t bytes,
                                               size_t alignment = 256) {
    return device()
        .Allocate<uint8_t>(
            bytes, {.alignment = alignment, .kind = AllocationKind::kShareable})
        .Get();
  }
};

// A message of one byte that carries a descriptor.
struct DescriptorMessage {
  char byte = 0;
  iovec data = {&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control = {};
  msghdr header = {nullptr, 0, &data, 1, control.data(), control.size(), 0};
};

bool Send(int socket, int descriptor) {
  DescriptorMessage message;
  cmsghdr* const rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof(int));
  return sendmsg(socket, &message.header, 0) == 1;
}

FileDescriptor Receive(int socket) {
  DescriptorMessage message;
  int descriptor = -1;
  if (recvmsg(socket, &message.header, 0) == 1)
    std::memcpy(&descriptor, CMSG_DATA(CMSG_FIRSTHDR(&message.header)),
                sizeof(int));
  return FileDescriptor(descriptor);
}

// Runs the current test again in a new process, whose standard input is
// `socket`.
pid_t StartExporter(int socket) {
  const testing::TestInfo& test =
      *testing::UnitTest::GetInstance()->current_test_info();
  // Reuses the whole command line, which may start with a dynamic loader. The
  // last --gtest_filter overrides any earlier one.
  std::vector<std::string> words;
  std::ifstream command("/proc/self/cmdline");
  for (std::string word; std::getline(command, word, '\0');)
    words.push_back(word);
  words.push_back(absl::StrCat("--gtest_filter=", test.test_suite_name(), ".",
                               test.name()));
  words.emplace_back("--gtest_repeat=1");
  std::vector<char*> arguments(words.size() + 1);
  std::transform(words.begin(), words.end(), arguments.begin(),
                 [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
  setenv("BERTH_TEST_EXPORTER", "1", 1);
  pid_t child = -1;
  EXPECT_EQ(posix_spawn(&child, "/proc/self/exe", &actions, nullptr,
                        arguments.data(), environ),
            0);
  unsetenv("BERTH_TEST_EXPORTER");
  posix_spawn_file_actions_destroy(&actions);
  return child;
}

TEST_F(SharingTest, AnImportedBufferSharesItsBytesAndOutlivesTheExporter) {
  Start(1, 64 * kMiB);
  NEEDS(shareable_memory, Shareable(kSharedBytes));
  char byte = 0;
  if (std::getenv("BERTH_TEST_EXPORTER") != nullptr) {
    const DeviceRef<uint8_t> buffer = Must(Shareable(kSharedBytes));
    ASSERT_OK(service().Copy(buffer, HostBuf(Pattern(kSharedBytes, 1))).Get());
    ASSERT_TRUE(Send(STDIN_FILENO, Must(ExportBuffer(buffer)).get()));
    ASSERT_EQ(read(STDIN_FILENO, &byte, 1), 1);
    EXPECT_TRUE(HasPattern(buffer, 2));
    return;
  }

  std::array<int, 2> ends = {};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), 0);
  const FileDescriptor socket(ends[0]);
  const pid_t exporter = StartExporter(FileDescriptor(ends[1]).get());
  const FileDescriptor received = Receive(socket.get());
  const DeviceRef<uint8_t> buffer =
      Must(ImportBuffer<uint8_t>(device(), received.get(), kSharedBytes));
  EXPECT_TRUE(HasPattern(buffer, 1));
  ASSERT_OK(service().Copy(buffer, HostBuf(Pattern(kSharedBytes, 2))).Get());
  ASSERT_EQ(write(socket.get(), &byte, 1), 1);

  int outcome = -1;
  waitpid(exporter, &outcome, 0);
  EXPECT_EQ(outcome, 0);
  EXPECT_TRUE(HasPattern(buffer, 2));
  EXPECT_TRUE(HasPattern(
      Must(ImportBuffer<uint8_t>(device(), received.get(), kSharedBytes)), 2));
}

TEST_F(SharingTest, ADescriptorExposesItsBufferAlone) {
  Start(1, 64 * kMiB);
  NEEDS(shareable_memory, ImportBuffer<uint8_t>(device(), STDIN_FILENO, 1));
  const DeviceRef<uint8_t> buffer = Must(Shareable(100, 16 * kMiB));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.data()) % (16 * kMiB), 0);
  const DeviceRef<uint8_t> neighbour = Must(Shareable(100));
  ASSERT_OK(service().Fill(buffer, 1).Get());
  ASSERT_OK(service().Fill(neighbour, 2).Get());
  const FileDescriptor exported = Must(ExportBuffer(buffer));
  EXPECT_EQ(fcntl(exported.get(), F_GETFD), FD_CLOEXEC);

  const size_t page = DeviceStats().allocated_bytes.current / 2;
  Bytes expected(page);
  std::fill_n(expected.begin(), 100, 1);
  EXPECT_TRUE(SameBytes(
      Download(Must(ImportBuffer<uint8_t>(device(), exported.get(), page))),
      expected));
  EXPECT_THAT(ImportBuffer<uint8_t>(device(), exported.get(), page + 1)
                  .status()
                  .message(),
              HasSubstr(absl::StrCat("cannot import ", page + 1)));

  EXPECT_THAT(ExportBuffer(buffer.Slice(0, 99)),
              StatusIs(Code::kInvalidArgument, HasSubstr("slice of 99")));
  EXPECT_THAT(ExportBuffer(OnDevice(100)),
              StatusIs(Code::kInvalidArgument, HasSubstr("kShareable")));
  EXPECT_THAT(ExportBuffer(Must(device().Allocate<int>(
                  1, {.kind = AllocationKind::kDedicated}))),
              StatusIs(Code::kInvalidArgument));
  EXPECT_THAT(ImportBuffer<uint8_t>(device(), -1, 100),
              StatusIs(Code::kInvalidArgument));
  const FileDescriptor other(open("/dev/null", O_RDWR | O_CLOEXEC));
  EXPECT_FALSE(ImportBuffer<uint8_t>(device(), other.get(), 100).ok());
}

}  // namespace
}  // namespace berth::test
