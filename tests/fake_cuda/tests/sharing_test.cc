// Exporting pages and importing them, here and in another process.

#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

#include "fake_cuda/tests/fixture.h"

namespace fake_cuda {
namespace {

using ::testing::ElementsAre;

using Handle = CUmemGenericAllocationHandle;

constexpr auto kFile = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

CUresult Import(Handle& handle, intptr_t file) {
  return cuMemImportFromShareableHandle(&handle, reinterpret_cast<void*>(file),
                                        kFile);
}

// Leaves the mapping as the handle's only owner.
CUdeviceptr Map(Handle handle, CUmemLocation location) {
  const CUdeviceptr address = Reserve(kPage);
  EXPECT_CU(cuMemMap(address, kPage, 0, handle, 0));
  EXPECT_CU(Grant(address, kPage, location));
  EXPECT_CU(cuMemRelease(handle));
  return address;
}

// Starts the program in exporter.cc, with `socket` as its standard input.
pid_t StartExporter(int socket) {
  char program[] = FAKE_CUDA_EXPORTER;
  char variable[] = "CUDA_VISIBLE_DEVICES=1";
  char* arguments[] = {program, nullptr};
  char* environment[] = {variable, nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
  pid_t child = -1;
  EXPECT_EQ(
      posix_spawn(&child, program, &actions, nullptr, arguments, environment),
      0);
  posix_spawn_file_actions_destroy(&actions);
  return child;
}

int ReceiveFile(int socket) {
  char byte = 0;
  iovec data = {&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr message = {};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  message.msg_control = control;
  message.msg_controllen = sizeof(control);
  int file = -1;
  if (recvmsg(socket, &message, 0) == 1) {
    std::memcpy(&file, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof(file));
  }
  return file;
}

TEST_F(FakeCudaTest, TwoProcessesSharePagesThatOutliveTheExporter) {
  int sockets[2] = {};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets), 0);
  const pid_t exporter = StartExporter(sockets[1]);
  close(sockets[1]);
  const int file = ReceiveFile(sockets[0]);
  Handle handle = 0;
  Start({.gpus = 1});
  EXPECT_EQ(Import(handle, file), CUDA_ERROR_INVALID_DEVICE);
  Start({});
  EXPECT_CU(Import(handle, file));
  close(file);
  EXPECT_EQ(DeviceBytes(1), kPage);
  EXPECT_CU(cuCtxSetCurrent(Retain(1)));
  const CUdeviceptr address = Map(handle, kGpu1);
  EXPECT_THAT(Read(address, 2), ElementsAre(5, 0));
  const uint8_t answer = 42;
  EXPECT_CU(cuMemcpyHtoD(address + 1, &answer, 1));
  close(sockets[0]);
  EXPECT_EQ(ExitCodeOf(exporter), answer);
  EXPECT_THAT(Read(address, 2), ElementsAre(5, answer));
  EXPECT_CU(cuMemUnmap(address, kPage));
  EXPECT_EQ(DeviceBytes(1), 0);
}

TEST_F(FakeCudaTest, ImportInTheSameProcessIsASecondViewOfThePages) {
  for (const CUmemLocation location : {kGpu0, kNode0}) {
    Start({});
    Handle handle = 0;
    int file = -1;
    EXPECT_CU(Create(handle, kPage, location, kFile));
    EXPECT_CU(cuMemExportToShareableHandle(&file, handle, kFile, 0));
    const CUdeviceptr first = Map(handle, location);
    EXPECT_CU(Import(handle, file));
    close(file);
    const CUdeviceptr second = Map(handle, location);
    for (const CUdeviceptr view : {first, second})
      EXPECT_CU(Grant(view, kPage, kGpu0));
    EXPECT_CU(cuMemsetD8Async(first, 3, 1, nullptr));
    uint8_t seen = 0;
    EXPECT_CU(cuMemcpyAsync(Address(&seen), second, 1, nullptr));
    EXPECT_EQ(seen, 3);
    EXPECT_EQ(CurrentUsage().device_bytes + CurrentUsage().host_bytes, kPage);
  }
}

TEST_F(FakeCudaTest, RetainReturnsTheMappedHandleAndNeedsARelease) {
  Handle created = 0;
  Handle retained = 0;
  const auto retain = [&](CUdeviceptr address) {
    return cuMemRetainAllocationHandle(&retained,
                                       reinterpret_cast<void*>(address));
  };
  EXPECT_CU(Create(created, kPage, kGpu0));
  const CUdeviceptr address = Map(created, kGpu0);
  EXPECT_CU(retain(address));
  EXPECT_CU(retain(address + kPage - 1));
  EXPECT_EQ(retained, created);
  EXPECT_CU(cuMemUnmap(address, kPage));
  EXPECT_EQ(retain(address), kInvalid);
  EXPECT_CU(cuMemRelease(created));
  EXPECT_EQ(DeviceBytes(0), kPage);
  EXPECT_CU(cuMemRelease(created));
  EXPECT_EQ(DeviceBytes(0), 0);
  EXPECT_EQ(cuMemRelease(created), kInvalid);
  EXPECT_EQ(retain(Allocate(1)), kInvalid);
}

TEST_F(FakeCudaTest, EnforcesTheRulesOfSharing) {
  Handle handle = 0;
  int file = -1;
  EXPECT_CU(Create(handle, kPage, kGpu0));
  EXPECT_EQ(cuMemExportToShareableHandle(&file, handle, kFile, 0), kInvalid);
  EXPECT_CU(Create(handle, 2 * kPage, kGpu0, kFile));
  EXPECT_EQ(cuMemExportToShareableHandle(&file, handle, kFile, 1), kInvalid);
  EXPECT_CU(cuMemExportToShareableHandle(&file, handle, kFile, 0));
  EXPECT_EQ(Import(handle, reinterpret_cast<intptr_t>(&file)),
            CUDA_ERROR_INVALID_HANDLE);
  EXPECT_CU(Import(handle, file));
  EXPECT_EQ(cuMemMap(Reserve(kPage), kPage, 0, handle, 0), kInvalid);
  EXPECT_EQ(cuMemMap(Reserve(3 * kPage), 3 * kPage, 0, handle, 0), kInvalid);
  close(file);
  EXPECT_EQ(Import(handle, file), CUDA_ERROR_INVALID_HANDLE);

  const int foreign = memfd_create("foreign", MFD_CLOEXEC);
  ASSERT_EQ(ftruncate(foreign, kPage), 0);
  EXPECT_EQ(Import(handle, foreign), CUDA_ERROR_INVALID_HANDLE);
  close(foreign);
  Start({.posix_fd_export = false});
  EXPECT_EQ(Create(handle, kPage, kGpu0, kFile), CUDA_ERROR_NOT_SUPPORTED);
}

}  // namespace
}  // namespace fake_cuda
