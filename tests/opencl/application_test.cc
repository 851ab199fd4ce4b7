// Berth beside an application's own OpenCL calls, on any driver.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <memory>
#include <type_traits>
#include <vector>

#include "absl/time/clock.h"
#include "berth/internal/tensor.h"
#include "berth/opencl.h"
#include "conformance/conformance.h"

namespace berth::test {
namespace {

template <typename Handle>
auto Own(Handle handle, cl_int (*release)(Handle)) {
  EXPECT_NE(handle, nullptr);
  return std::unique_ptr<std::remove_pointer_t<Handle>, decltype(release)>(
      handle, release);
}

class OpenClTest : public ServiceTest {
 protected:
  void SetUp() override { StartWith({.devices = "opencl:0=64MiB,cpu=64MiB"}); }

  cl_context context() { return Must(opencl::ContextOf(device())); }

  auto NewQueue(cl_command_queue_properties flags = 0) {
    const std::vector<cl_queue_properties> list = {CL_QUEUE_PROPERTIES, flags,
                                                   0};
    return Own(clCreateCommandQueueWithProperties(
                   context(), Must(opencl::DeviceIdOf(device())), list.data(),
                   nullptr),
               clReleaseCommandQueue);
  }
  auto NewUserEvent() {
    return Own(clCreateUserEvent(context(), nullptr), clReleaseEvent);
  }

  // Enqueues a kernel that adds 1 to each byte, after `gate` if it is not null.
  cl_event Increment(cl_command_queue queue, const DeviceRef<uint8_t>& buffer,
                     cl_event gate = nullptr) {
    const char* source =
        "kernel void increment(global uchar* p) { ++p[get_global_id(0)]; }";
    const auto program =
        Own(clCreateProgramWithSource(context(), 1, &source, nullptr, nullptr),
            clReleaseProgram);
    cl_device_id id = Must(opencl::DeviceIdOf(device()));
    EXPECT_EQ(clBuildProgram(program.get(), 1, &id, "", nullptr, nullptr),
              CL_SUCCESS);
    const auto kernel = Own(clCreateKernel(program.get(), "increment", nullptr),
                            clReleaseKernel);
    EXPECT_OK(opencl::SetKernelArg(device(), kernel.get(), 0, buffer.data()));
    const size_t count = buffer.size();
    cl_event event = nullptr;
    EXPECT_EQ(clEnqueueNDRangeKernel(queue, kernel.get(), 1, nullptr, &count,
                                     nullptr, gate == nullptr ? 0 : 1,
                                     gate == nullptr ? nullptr : &gate, &event),
              CL_SUCCESS);
    return events_.emplace_back(event, clReleaseEvent).get();
  }

 private:
  std::vector<std::shared_ptr<_cl_event>> events_;
};

TEST_F(OpenClTest, AKernelInSubmitWritesPartOfABuffer) {
  const DeviceRef<uint8_t> whole = DevicePattern(3000, 1);
  const DeviceRef<uint8_t> part = whole.Slice(1000, 1024);
  Future<void> launch = device().Submit(
      [&](const Stream& stream) {
        Increment(Must(opencl::QueueOf(stream)), part);
      },
      {}, {part});
  Bytes expected = Pattern(3000, 1);
  for (size_t i = 1000; i < 2024; ++i) ++expected[i];
  EXPECT_TRUE(SameBytes(Download(whole), expected));
  EXPECT_OK(launch.Get());
}

TEST_F(OpenClTest, CopiesFollowTheApplicationsQueueAndEvent) {
  const DeviceRef<uint8_t> buffer = OnDevice(1024);
  ASSERT_OK(service().Fill(buffer, 7).Get());
  const auto queue = NewQueue();
  const auto gate = NewUserEvent();
  cl_event done = Increment(queue.get(), buffer, gate.get());
  const Stream wrapped =
      Must(Stream::Wrap(device(), opencl::ViewOf(queue.get())));
  const PinnedBuf<uint8_t> first = Pinned(1024);
  const DeviceRef<uint8_t> second = OnDevice(1024, 1);
  Future<void> by_event =
      service().Copy(first, buffer, {.after = opencl::AfterEvent(done)});
  Future<void> by_queue =
      service().Copy(second, buffer, {.after = opencl::ViewOf(queue.get())});
  EXPECT_FALSE(Must(wrapped.Query()));
  EXPECT_FALSE(by_event.WaitFor(kMoment) || by_queue.ready());
  clSetUserEventStatus(gate.get(), CL_COMPLETE);
  ASSERT_OK(by_event.Get());
  ASSERT_OK(by_queue.Get());
  EXPECT_TRUE(SameBytes(first, Bytes(1024, 8)));
  EXPECT_TRUE(SameBytes(Download(second), Bytes(1024, 8)));
}

TEST_F(OpenClTest, ACopyAfterAFailedEventFailsAndTheDeviceGoesOn) {
  const DeviceRef<uint8_t> buffer = DevicePattern(64, 1);
  const auto gate = NewUserEvent();
  Future<void> copy = service().Copy(buffer, PinnedPattern(64, 2),
                                     {.after = opencl::AfterEvent(gate.get())});
  clSetUserEventStatus(gate.get(), CL_OUT_OF_RESOURCES);
  EXPECT_THAT(copy.Get(), StatusIs(Code::kDataLoss));
  EXPECT_TRUE(HasPattern(buffer, 1));
}

TEST_F(OpenClTest, AStreamReportsAFailedEventOnceAndGoesOn) {
  const Stream stream = Must(Stream::Create(device()));
  const auto gate = NewUserEvent();
  ASSERT_OK(stream.Wait(opencl::AfterEvent(gate.get())));
  bool called = false;
  ASSERT_OK(stream.Call([&] { called = true; }));
  clSetUserEventStatus(gate.get(), CL_OUT_OF_RESOURCES);
  EXPECT_THAT(stream.Synchronize(), StatusIs(Code::kDataLoss));
  EXPECT_TRUE(called);
  EXPECT_OK(stream.Synchronize());
}

TEST_F(OpenClTest, ALaunchThatWaitedForAFailedEventEndsAfterItsKernel) {
  const DeviceRef<uint8_t> buffer = DevicePattern(64, 1);
  const auto kernel_gate = NewUserEvent();
  const auto failing = NewUserEvent();
  Future<void> launch = device().Submit(
      [&](const Stream& stream) {
        Increment(Must(opencl::QueueOf(stream)), buffer, kernel_gate.get());
        absl::Status status = stream.Wait(opencl::AfterEvent(failing.get()));
        clSetUserEventStatus(failing.get(), CL_OUT_OF_RESOURCES);
        return status;
      },
      {}, {buffer});
  EXPECT_FALSE(launch.WaitFor(absl::Milliseconds(50)));
  clSetUserEventStatus(kernel_gate.get(), CL_COMPLETE);
  EXPECT_THAT(launch.Get(), StatusIs(Code::kDataLoss));
  EXPECT_OK(
      device()
          .Submit([](const Stream&) { return absl::OkStatus(); }, {}, {buffer})
          .Get());
}

TEST_F(OpenClTest, TheDriversLeaveNoSignalHandler) {
  const DeviceRef<uint8_t> buffer = DevicePattern(64, 1);
  const auto queue = NewQueue();
  Increment(queue.get(), buffer);
  clFinish(queue.get());
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGUSR1}) {
    struct sigaction action = {};
    sigaction(signal, nullptr, &action);
    EXPECT_THAT(action.sa_handler, testing::AnyOf(SIG_DFL, SIG_IGN)) << signal;
  }
}

TEST_F(OpenClTest, CopiesBetweenOpenClAndCpuDevices) {
  for (const size_t bytes : {size_t{1}, 4097 * kKiB}) {
    const DeviceRef<uint8_t> on_cpu = OnDevice(bytes, 1);
    const DeviceRef<uint8_t> back = OnDevice(bytes, 0);
    Future<void> down = service().Copy(on_cpu, DevicePattern(bytes, 3, 0));
    EXPECT_OK(service().Copy(back, on_cpu).Get());
    EXPECT_OK(down.Get());
    EXPECT_TRUE(HasPattern(on_cpu, 3));
    EXPECT_TRUE(HasPattern(back, 3));
  }
}

TEST_F(OpenClTest, RefusesWhatIsNotItsOwn) {
  EXPECT_THAT(opencl::ContextOf(device(1)),
              StatusIs(Code::kInvalidArgument, HasSubstr("is a cpu device")));
  EXPECT_THAT(opencl::QueueOf(Must(Stream::Create(device(1)))),
              StatusIs(Code::kInvalidArgument));
  EXPECT_NE(Must(opencl::QueueOf(Must(Stream::Wrap(device())))), nullptr);

  const auto unordered = NewQueue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  EXPECT_THAT(Stream::Wrap(device(), opencl::ViewOf(unordered.get())),
              StatusIs(Code::kInvalidArgument, HasSubstr("out of order")));
  EXPECT_THAT(internal::PlaceOf(device()),
              StatusIs(Code::kUnimplemented, HasSubstr("pinned buffer")));
}

TEST_F(OpenClTest, AStreamWaitsForAnEventOfAnotherContext) {
  cl_device_id id = Must(opencl::DeviceIdOf(device()));
  const auto other =
      Own(clCreateContext(nullptr, 1, &id, nullptr, nullptr, nullptr),
          clReleaseContext);
  const auto gate =
      Own(clCreateUserEvent(other.get(), nullptr), clReleaseEvent);
  const Stream stream = Must(Stream::Create(device()));
  ASSERT_OK(stream.Wait(opencl::AfterEvent(gate.get())));
  const Event after = Must(Event::Create(device()));
  ASSERT_OK(after.Record(stream));
  absl::SleepFor(kMoment);
  EXPECT_FALSE(Must(after.Query()));
  clSetUserEventStatus(gate.get(), CL_COMPLETE);
  EXPECT_OK(after.Synchronize());
}

TEST_F(OpenClTest, AFunctionCannotWaitForItsOwnStream) {
  const Stream stream = Must(Stream::Create(device()));
  absl::Status inside;
  ASSERT_OK(stream.Call([&] { inside = stream.Synchronize(); }));
  ASSERT_OK(stream.Synchronize());
  EXPECT_THAT(inside, StatusIs(Code::kFailedPrecondition));
}

TEST_F(OpenClTest, AForkedChildIsRefusedTheDrivers) {
  const pid_t child = fork();
  if (child == 0) {
    const auto started = Service::Start({.devices = "opencl:0=64MiB"});
    _exit(absl::IsFailedPrecondition(started.status()) ? 0 : 1);
  }
  int outcome = -1;
  waitpid(child, &outcome, 0);
  EXPECT_EQ(outcome, 0);
}

}  // namespace
}  // namespace berth::test
