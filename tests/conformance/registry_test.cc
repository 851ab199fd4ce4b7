// Back ends by name, properties, and the current device and stream.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "berth/current.h"
#include "conformance/conformance.h"

namespace berth::test {
namespace {

class RegistryTest : public Conformance {
 protected:
  static Accelerator Own() { return Must(Accelerator::Find(BackendName())); }
};

TEST_F(RegistryTest, DescribesTheBackEnd) {
  const Accelerator own = Own();
  EXPECT_EQ(own.name(), BackendName());
  EXPECT_TRUE(own.is_available());
  EXPECT_EQ(own.device_count(), Must(backend().Enumerate()).size());
  EXPECT_EQ(own.nixl_memory_type(), BackendName() == "cpu" ? "DRAM" : "VRAM");
  const bool built_in = BackendName() == "cpu" || BackendName() == "cuda" ||
                        BackendName() == "opencl";
  EXPECT_EQ(own.torch_device_type(),
            built_in ? BackendName() : "privateuseone");
  EXPECT_EQ(own.ordinal(), std::nullopt);
  EXPECT_EQ(Must(Accelerator::Find(BackendName() + ":0")).ordinal(), 0);
  EXPECT_THAT(Accelerator::Find(BackendName() + ":99"),
              StatusIs(Code::kInvalidArgument, HasSubstr(":99")));
  EXPECT_THAT(Accelerator::Find("tpu"),
              StatusIs(Code::kInvalidArgument, HasSubstr(BackendName())));
  EXPECT_THAT(Accelerator::Find("cpu=1GiB"), StatusIs(Code::kInvalidArgument));
}

TEST_F(RegistryTest, DetectReturnsTheFirstAvailableBackEnd) {
  const std::vector<Accelerator> all = Accelerator::All();
  EXPECT_EQ(all.front().name(), "cuda");
  EXPECT_EQ(all.back().name(), "cpu");
  const std::string best = Must(Accelerator::Detect()).name();
  EXPECT_TRUE(Must(Accelerator::Find(best)).is_available());
  for (auto absent = all.begin(); absent->name() != best; ++absent) {
    // Its devices may all be CPUs, which tests/opencl covers.
    if (absent->name() == "opencl") continue;
    EXPECT_THAT(absent->availability(),
                StatusIs(Code::kNotFound, testing::Not("")));
    EXPECT_EQ(absent->device_count(), 0);
  }
}

TEST_F(RegistryTest, ABadOrTakenNameCannotBeRegistered) {
  class Named final : public internal::Backend {
   public:
    explicit Named(std::string name) : name_(std::move(name)) {}
    backend::Identity identity() const override { return {.name = name_}; }
    absl::StatusOr<std::vector<uint64_t>> Enumerate() override {
      return absl::NotFoundError("it is only a name");
    }
    absl::StatusOr<std::vector<std::shared_ptr<internal::Processor>>> Open(
        std::span<const int>, const internal::OpenOptions&) override {
      return absl::NotFoundError("it is only a name");
    }

   private:
    std::string name_;
  };
  EXPECT_THAT(backend::Register(std::make_unique<Named>(BackendName())),
              StatusIs(Code::kAlreadyExists));
  for (const char* name : {"", "auto", "My:GPU"}) {
    EXPECT_THAT(backend::Register(std::make_unique<Named>(name)),
                StatusIs(Code::kInvalidArgument));
  }
  EXPECT_THAT(backend::Register(nullptr), StatusIs(Code::kInvalidArgument));
}

TEST_F(RegistryTest, AServiceFindsItsDevicesByName) {
  Start(2, 64 * kMiB);
  const int ordinal = device(1).properties().ordinal;
  const Device found =
      Must(service().FindDevice(absl::StrCat(BackendName(), ":", ordinal)));
  EXPECT_EQ(found.index(), ordinal);
  EXPECT_EQ(Must(service().FindDevice(BackendName())).index(), 0);
  EXPECT_THAT(service().FindDevice(BackendName() + ":77"),
              StatusIs(Code::kNotFound, HasSubstr(":77")));
  EXPECT_TRUE(device(0).Reaches(device(0)));
  EXPECT_FALSE(device(0).Reaches(device(2)));
}

TEST_F(RegistryTest, PropertiesAreReadableInAForkedChild) {
  Start(1, 64 * kMiB);
  const DeviceProperties expected = device().properties();
  EXPECT_FALSE(expected.name.empty());
  EXPECT_GT(expected.multiprocessors, 0);
  EXPECT_GE(expected.physical_bytes, 64 * kMiB);
  EXPECT_EQ(can().SupportFor(DType::kFloat32), Support::kNative);
  const pid_t child = fork();
  if (child == 0) {
    const DeviceProperties& seen = device().properties();
    _exit(seen.name == expected.name && seen.uuid == expected.uuid &&
                  seen.physical_bytes == expected.physical_bytes
              ? 0
              : 1);
  }
  int outcome = -1;
  waitpid(child, &outcome, 0);
  EXPECT_EQ(outcome, 0);
}

TEST_F(RegistryTest, EachThreadHasItsOwnCurrentDevice) {
  const Accelerator own = Own();
  const int last = std::min(own.device_count() - 1, 1);
  OnThreads(1, [&](int) {
    EXPECT_EQ(Must(CurrentDevice(own)), 0);
    EXPECT_EQ(Must(ExchangeDevice(own, last)), 0);
    EXPECT_OK(SetDevice(own, -1));
    EXPECT_THAT(SetDevice(own, 99),
                StatusIs(Code::kInvalidArgument, HasSubstr("99")));
    EXPECT_EQ(Must(CurrentDevice(own)), last);
    OnThreads(1, [&](int) { EXPECT_EQ(Must(CurrentDevice(own)), 0); });
    {
      const DeviceGuard guard(own, 0);
      EXPECT_OK(guard.status());
      EXPECT_EQ(Must(CurrentDevice(own)), 0);
      EXPECT_THAT(DeviceGuard(own, 99).status(),
                  StatusIs(Code::kInvalidArgument));
    }
    EXPECT_EQ(Must(MaybeExchangeDevice(own, 0)), last);
    EXPECT_EQ(Must(CurrentDevice(own)), 0);
  });
}

TEST_F(RegistryTest, EachThreadHasACurrentStreamForEachDevice) {
  Start(2, 64 * kMiB);
  NEEDS(streams, CurrentStream(device()));
  const Stream first = Must(Stream::Create(device(1)));
  const Stream second = Must(Stream::Create(device(1)));
  OnThreads(1, [&](int) {
    {
      const StreamGuard guard(first);
      EXPECT_EQ(Must(CurrentDevice(Own())), device(1).properties().ordinal);
      EXPECT_EQ(Must(CurrentStream(device(1))), first);
      OnThreads(1, [&](int) {
        EXPECT_EQ(Must(CurrentStream(device(1))).handle(), nullptr);
      });
    }
    EXPECT_EQ(Must(CurrentDevice(Own())), 0);
    EXPECT_EQ(Must(ExchangeStream(first)).handle(), nullptr);
    SetStream(second);
    { const StreamGuard guard(first); }
    EXPECT_EQ(Must(CurrentStream(device(1))), second);
  });
}

}  // namespace
}  // namespace berth::test
