#include "simulation/simulated_backend.h"

#include <memory>
#include <utility>
#include <vector>

#include "berth/backend.h"
#include "core/status_macros.h"

namespace berth::simulation {
namespace {

using backend::Direction;
using Call = Machine::Call;

void Unmap(Machine& machine, Bytes pages) {
  machine.world().Require(machine.world().role() != Role::kActor,
                          "an actor gave memory back, which can block");
  machine.world().Require(!machine.IsInUse(pages),
                          "memory was given back under unfinished work");
  for (const Bytes resident : machine.resident_ranges()) {
    machine.world().Require(!Overlap(pages, resident),
                            "a page was unmapped under a Residency");
  }
  machine.memory().Unmap(pages);
}

class SimulatedSlab final : public backend::Region {
 public:
  SimulatedSlab(Machine& machine, Bytes area)
      : Region(area.data(), area.size()), machine_(machine) {}
  ~SimulatedSlab() override {
    Unmap(machine_, {data(), bytes()});
    machine_.memory().Release({data(), bytes()});
  }

 private:
  Machine& machine_;
};

class SimulatedPages final : public backend::PageRange {
 public:
  SimulatedPages(Machine& machine, int ordinal, Bytes area, uint64_t page_bytes)
      : PageRange(area.data(), area.size()),
        machine_(machine),
        ordinal_(ordinal),
        page_bytes_(page_bytes) {}
  ~SimulatedPages() override { machine_.memory().Release({data(), bytes()}); }

  absl::Status Map(size_t first, size_t count) override {
    BERTH_RETURN_IF_ERROR(machine_.Enter("call: Map", ordinal_, Call::kSlow));
    machine_.memory().Map(Run(first, count));
    return absl::OkStatus();
  }
  void Unmap(size_t first, size_t count) override {
    simulation::Unmap(machine_, Run(first, count));
  }

 private:
  Bytes Run(size_t first, size_t count) const {
    return {data() + first * page_bytes_, count * page_bytes_};
  }

  Machine& machine_;
  const int ordinal_;
  const uint64_t page_bytes_;
};

class SimulatedMemory final : public backend::MemorySource {
 public:
  // `owner` is `ordinal`, or AddressSpace::kPinned.
  SimulatedMemory(Machine& machine, int ordinal, int owner)
      : machine_(machine), ordinal_(ordinal), owner_(owner) {}

  uint64_t granule() const override { return machine_.layout().page_bytes; }
  bool has_virtual_memory() const override {
    return owner_ == ordinal_ ? machine_.layout().virtual_memory
                              : machine_.layout().pinned_virtual_memory;
  }

  absl::StatusOr<std::unique_ptr<backend::PageRange>> Reserve(
      uint64_t page_bytes, size_t pages) override {
    return ReserveSpillable(page_bytes, pages, kBaseAlignment);
  }
  absl::StatusOr<std::unique_ptr<backend::PageRange>> ReserveSpillable(
      uint64_t page_bytes, size_t pages, uint64_t alignment) override {
    BERTH_RETURN_IF_ERROR(Enter("call: Reserve"));
    return std::make_unique<SimulatedPages>(
        machine_, ordinal_,
        machine_.memory().Reserve(owner_, page_bytes, pages,
                                  std::max(alignment, page_bytes)),
        page_bytes);
  }

  absl::StatusOr<std::unique_ptr<backend::Region>> AllocateSlab(
      uint64_t bytes) override {
    BERTH_RETURN_IF_ERROR(Enter("call: AllocateSlab"));
    return std::make_unique<SimulatedSlab>(
        machine_, machine_.memory().Allocate(owner_, bytes));
  }
  absl::StatusOr<uint64_t> FreeBytes() override {
    if (owner_ != ordinal_) return kUnlimited;
    BERTH_RETURN_IF_ERROR(Enter("call: FreeBytes"));
    return machine_.FreeBytes(ordinal_);
  }

 private:
  absl::Status Enter(const char* name) {
    return machine_.Enter(name, ordinal_, Call::kSlow);
  }

  Machine& machine_;
  const int ordinal_;
  const int owner_;
};

class SimulatedQueue final : public backend::CopyQueue {
 public:
  SimulatedQueue(Machine& machine, int ordinal)
      : machine_(machine), stream_(machine.AddStream(ordinal)) {}
  ~SimulatedQueue() override {
    machine_.world().Require(stream_.idle(),
                             "a queue was destroyed with work in it");
  }

  absl::Status Submit(const backend::Batch& batch) override {
    World& world = machine_.world();
    world.Require(stream_.pushed() - retired_ < kDepth,
                  "a queue was given too many batches");
    Check(batch);
    StreamModel::Work work = {
        .pieces = {batch.pieces.begin(), batch.pieces.end()},
        .longest = machine_.longest_copy()};
    if (batch.direction == Direction::kZero) {
      for (backend::Piece& piece : work.pieces) piece.from = piece.to;
    }
    // A failed Submit still takes a place in the queue, and may start some
    // pieces.
    const auto start_some = [&] {
      work.pieces.resize(world.Below(work.pieces.size() + 1));
      stream_.Push(std::move(work));
    };
    absl::Status status;
    try {
      status = machine_.Enter("call: Submit", stream_.ordinal(), Call::kQuick);
    } catch (...) {
      start_some();
      throw;
    }
    status.ok() ? stream_.Push(std::move(work)) : start_some();
    return status;
  }

  absl::StatusOr<size_t> Retire() override {
    BERTH_RETURN_IF_ERROR(
        machine_.Enter("call: Retire", stream_.ordinal(), Call::kPoll));
    // A peer link's self-test sleeps in real time between polls, so its work
    // has to finish at once.
    if (machine_.world().role() != Role::kActor) stream_.Finish();
    return stream_.finished() - std::exchange(retired_, stream_.finished());
  }

 private:
  void Check(const backend::Batch& batch) const {
    World& world = machine_.world();
    const int own = stream_.ordinal();
    const int target =
        batch.direction == Direction::kDown ? AddressSpace::kPinned : own;
    int source =
        batch.direction == Direction::kUp ? AddressSpace::kPinned : own;
    if (batch.direction == Direction::kPeer) {
      world.Require(machine_.layout().links, "a missing link was used");
      source = batch.peer->properties().ordinal;
      if (world.role() == Role::kActor) world.Count("batch: over a link");
    }
    if (batch.route == backend::Route::kKernel) {
      world.Require(machine_.layout().copy_kernel, "a missing kernel was used");
      world.Count("batch: by kernel");
    }
    for (const auto& [to, from, bytes] : batch.pieces) {
      const bool zeroes = batch.direction == Direction::kZero;
      world.Require(
          bytes != 0 && machine_.memory().OwnerOf({to, bytes}) == target &&
              (zeroes || machine_.memory().OwnerOf({from, bytes}) == source),
          "a piece does not suit its batch's direction");
    }
  }

  Machine& machine_;
  StreamModel& stream_;
  uint64_t retired_ = 0;
};

class SimulatedFence final : public backend::Fence {
 public:
  SimulatedFence(Machine& machine, const StreamModel& stream)
      : machine_(machine), stream_(stream), mark_(stream.pushed()) {}

  absl::StatusOr<bool> Passed() override {
    BERTH_RETURN_IF_ERROR(
        machine_.Enter("call: Passed", stream_.ordinal(), Call::kPoll));
    return stream_.finished() >= mark_;
  }
  Position position() const override { return {&stream_, mark_}; }

 private:
  Machine& machine_;
  const StreamModel& stream_;
  const uint64_t mark_;
};

// Clients push their kernels directly into the StreamModel behind handle().
class SimulatedStream final : public backend::Stream {
 public:
  SimulatedStream(Machine& machine, int ordinal)
      : machine_(machine), stream_(machine.AddStream(ordinal)) {}

  void* handle() const override { return &stream_; }
  absl::StatusOr<bool> Query() override { return stream_.idle(); }
  absl::Status Synchronize() override {
    absl::Status status = machine_.Enter("call: Synchronize", stream_.ordinal(),
                                         Machine::Call::kPoll);
    stream_.Finish();
    return status;
  }
  absl::Status Wait(After /*after*/) override { return NotSimulated(); }
  absl::Status Call(absl::AnyInvocable<void()> /*function*/) override {
    return NotSimulated();
  }

 private:
  static absl::Status NotSimulated() {
    return absl::UnimplementedError("that is not simulated");
  }

  Machine& machine_;
  StreamModel& stream_;
};

class SimulatedProcessor final : public backend::Processor {
 public:
  SimulatedProcessor(Machine& machine, int ordinal)
      : machine_(machine),
        ordinal_(ordinal),
        properties_{
            .backend = kBackendName,
            .ordinal = ordinal,
            .numa_node = ordinal % 2,
            .capabilities = {.copy_kernel = machine.layout().copy_kernel,
                             .streams = true}} {}

  const DeviceProperties& properties() const override { return properties_; }
  std::shared_ptr<backend::MemorySource> device_memory() override {
    return device_;
  }
  std::shared_ptr<backend::MemorySource> pinned_memory() override {
    return pinned_;
  }

  absl::StatusOr<std::unique_ptr<backend::CopyQueue>> CreateQueue(
      backend::QueueOptions options) override {
    BERTH_RETURN_IF_ERROR(Enter("call: CreateQueue",
                                options.kernel ? Call::kSlow : Call::kQuick));
    return std::make_unique<SimulatedQueue>(machine_, ordinal_);
  }
  absl::Status Probe() override { return Enter("call: Probe", Call::kQuick); }

  absl::StatusOr<std::shared_ptr<backend::Stream>> CreateStream(
      bool /*high_priority*/) override {
    BERTH_RETURN_IF_ERROR(Enter("call: CreateStream", Call::kQuick));
    return std::make_shared<SimulatedStream>(machine_, ordinal_);
  }
  absl::StatusOr<std::unique_ptr<backend::Fence>> Capture(
      After after) override {
    const StreamModel& stream = StreamModel::Of(after.handle());
    BERTH_RETURN_IF_ERROR(
        machine_.Enter("call: Capture", stream.ordinal(), Call::kQuick));
    if (stream.idle()) return nullptr;
    return std::make_unique<SimulatedFence>(machine_, stream);
  }

  bool Reaches(const backend::Processor& /*other*/) const override {
    return machine_.layout().links;
  }
  absl::Status OpenLinkFrom(backend::Processor& /*source*/) override {
    if (!machine_.layout().links)
      return absl::NotFoundError("there is no link");
    return Enter("call: OpenLinkFrom", Call::kSlow);
  }

 private:
  absl::Status Enter(const char* name, Call call) {
    return machine_.Enter(name, ordinal_, call);
  }

  Machine& machine_;
  const int ordinal_;
  const DeviceProperties properties_;
  const std::shared_ptr<SimulatedMemory> device_ =
      std::make_shared<SimulatedMemory>(machine_, ordinal_, ordinal_);
  const std::shared_ptr<SimulatedMemory> pinned_ =
      std::make_shared<SimulatedMemory>(machine_, ordinal_,
                                        AddressSpace::kPinned);
};

// A back end cannot be unregistered, so each seed swaps the machine under it.
Machine* attached_machine = nullptr;

class SimulatedBackend final : public backend::Backend {
 public:
  backend::Identity identity() const override {
    return {.name = kBackendName, .rank = -1};
  }

  absl::StatusOr<std::vector<uint64_t>> Enumerate() override {
    BERTH_RETURN_IF_ERROR(
        attached_machine->Enter("call: Enumerate", -1, Call::kSlow));
    return std::vector<uint64_t>(attached_machine->layout().processors,
                                 attached_machine->physical_bytes());
  }

  absl::StatusOr<std::vector<std::shared_ptr<backend::Processor>>> Open(
      std::span<const int> ordinals,
      const backend::OpenOptions& /*options*/) override {
    BERTH_RETURN_IF_ERROR(
        attached_machine->Enter("call: Open", -1, Call::kSlow));
    std::vector<std::shared_ptr<backend::Processor>> processors;
    for (const int ordinal : ordinals)
      processors.push_back(
          std::make_shared<SimulatedProcessor>(*attached_machine, ordinal));
    return processors;
  }
};

}  // namespace

void AttachBackend(Machine& machine) {
  static const absl::Status registered =
      backend::Register(std::make_unique<SimulatedBackend>());
  machine.world().Require(registered.ok(), registered.message());
  attached_machine = &machine;
}

}  // namespace berth::simulation
