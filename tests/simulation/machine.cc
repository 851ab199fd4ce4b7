#include "simulation/machine.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/size.h"

namespace berth::simulation {
namespace {

constexpr std::array kTroubleNames = {
    "trouble: refusal",      "trouble: no memory", "trouble: exception",
    "trouble: sticky fault", "trouble: stall",     "trouble: blocked call",
    "trouble: squeeze"};

Machine::Layout DrawLayout(World& world) {
  // Pages are rarely large: only large buffers are staged in several chunks,
  // but they are slow to simulate.
  const uint64_t page_bytes = (world.OneIn(400) ? 256 : 4) * internal::kKiB;
  Machine::Layout layout = {.page_bytes = page_bytes,
                            .device_bytes = page_bytes * (16 << world.Below(2)),
                            .processors = 1 + world.Below(3),
                            .ordinals = {},
                            .links = world.OneIn(2),
                            .virtual_memory = !world.OneIn(4),
                            .pinned_virtual_memory = !world.OneIn(4),
                            .copy_kernel = world.OneIn(2)};
  for (int i = 0; i < layout.processors; ++i) layout.ordinals.push_back(i);
  if (world.OneIn(3)) layout.ordinals.push_back(0);
  return layout;
}

}  // namespace

StreamModel::StreamModel(Machine& machine, int ordinal)
    : machine_(machine),
      ordinal_(ordinal),
      timer_(machine.world(), Role::kApplication, [this] { TakeTurn(); }) {}

void StreamModel::Push(Work work) {
  if (idle()) timer_.FireIn(machine_.world().UpTo(work.longest));
  queued_.push_back(std::move(work));
  ++pushed_;
  if (machine_.failed(ordinal_)) Discard();
}

void StreamModel::Finish() {
  while (!idle()) RunOldest();
}

void StreamModel::Discard() {
  for (const Work& work : std::exchange(queued_, {})) {
    if (work.ended) work.ended(false);
  }
}

bool StreamModel::Touches(std::span<const std::byte> range) const {
  for (const Work& work : queued_) {
    for (const auto& [to, from, bytes] : work.pieces) {
      if (Overlap(range, {to, bytes}) || Overlap(range, {from, bytes}))
        return true;
    }
  }
  return false;
}

void StreamModel::TakeTurn() {
  World& world = machine_.world();
  const Instant resume = machine_.stalled_until(ordinal_);
  if (!idle() && world.now() >= resume &&
      (!queued_.front().may_end || queued_.front().may_end()))
    RunOldest();
  if (idle()) return;
  timer_.FireBy(std::max(world.now(), resume) +
                world.UpTo(queued_.front().longest));
}

void StreamModel::RunOldest() {
  World& world = machine_.world();
  Work work = std::move(queued_.front());
  queued_.pop_front();
  world.Note("work ends on processor", ordinal_);
  for (size_t left = work.pieces.size(); left != 0; --left) {
    std::swap(work.pieces[world.Below(left)], work.pieces[left - 1]);
    const auto [to, from, bytes] = work.pieces[left - 1];
    machine_.memory().OwnerOf({to, bytes});
    machine_.memory().OwnerOf({from, bytes});
    if (to == from) {
      std::memset(to, 0, bytes);
      continue;
    }
    world.Require(
        std::memchr(from, static_cast<int>(kReturnedPoison), bytes) == nullptr,
        "borrowed memory was read after the reply");
    std::memcpy(to, from, bytes);
  }
  if (work.ended) work.ended(true);
}

Machine::Machine(World& world)
    : world_(world),
      layout_(DrawLayout(world)),
      processors_(layout_.processors) {
  if (world.OneIn(3)) return;
  for (size_t i = 0; i < kTroubleNames.size(); ++i) {
    if (world.OneIn(3)) troubles_.push_back(static_cast<Trouble>(i));
  }
}

uint64_t Machine::FreeBytes(int ordinal) const {
  const Condition& condition = processors_[ordinal];
  return internal::SaturatingSub(world_.now() < condition.squeezed_until
                                     ? condition.squeezed_to_bytes
                                     : physical_bytes(),
                                 memory_.mapped_bytes(ordinal));
}

bool Machine::IsInUse(std::span<const std::byte> range) const {
  return std::any_of(
      streams_.begin(), streams_.end(),
      [&](const StreamModel& one) { return one.Touches(range); });
}

bool Machine::idle() const {
  return std::all_of(streams_.begin(), streams_.end(),
                     std::mem_fn(&StreamModel::idle));
}

absl::Status Machine::Enter(const char* name, int ordinal, Call call) {
  if (call == Call::kSlow && world_.role() == Role::kActor)
    world_.Fail(absl::StrCat("an actor called ", name, ", which can block"));
  if (call != Call::kPoll) {
    world_.Note(name, ordinal + 1);
    // Other threads go on during a call.
    if (world_.role() != Role::kApplication && world_.OneIn(4))
      world_.Pause(world_.UpTo(100us));
  }
  absl::Status status;
  // Polls far outnumber the other calls.
  if (odds_ != 0 && !troubles_.empty() &&
      world_.OneIn(call == Call::kPoll ? 16 * odds_ : odds_)) {
    world_.Count(name);
    status = Inject(troubles_[world_.Below(troubles_.size())], ordinal, call);
  }
  if (ordinal < 0 || !failed(ordinal)) return status;
  return absl::DataLossError(absl::StrCat(kInjected, " fault"));
}

absl::Status Machine::Inject(Trouble trouble, int ordinal, Call call) {
  if (ordinal < 0 && trouble > Trouble::kException) trouble = Trouble::kRefusal;
  // Blocking the application would only delay its next request, so stall
  // instead.
  if (trouble == Trouble::kBlock && world_.role() == Role::kApplication)
    trouble = Trouble::kStall;
  world_.Count(kTroubleNames[static_cast<size_t>(trouble)], ordinal + 1);
  met_.push_back(trouble);
  if (call == Call::kPoll && trouble < Trouble::kFault) Kill(ordinal);
  const Duration a_while = 10ms + world_.Below(400) * 1ms;
  switch (trouble) {
    case Trouble::kRefusal:
      return absl::InternalError(absl::StrCat(kInjected, " refusal"));
    case Trouble::kNoMemory:
      return absl::ResourceExhaustedError(absl::StrCat(kInjected, " shortage"));
    case Trouble::kException:
      throw std::runtime_error(absl::StrCat(kInjected, " exception"));
    case Trouble::kFault:
      Kill(ordinal);
      break;
    case Trouble::kStall:
      processors_[ordinal].stalled_until = world_.now() + a_while;
      break;
    case Trouble::kBlock:
      world_.Sleep(a_while);
      break;
    case Trouble::kSqueeze:
      processors_[ordinal].squeezed_until = world_.now() + a_while;
      processors_[ordinal].squeezed_to_bytes =
          world_.Below(layout_.device_bytes);
      break;
  }
  return absl::OkStatus();
}

void Machine::Kill(int ordinal) {
  processors_[ordinal].failed = true;
  for (StreamModel& stream : streams_) {
    if (stream.ordinal() == ordinal) stream.Discard();
  }
}

}  // namespace berth::simulation
