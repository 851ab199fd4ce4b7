#include "simulation/spill_client.h"

#include <algorithm>
#include <utility>

namespace berth::simulation {

void SpillClient::MakeSlicesResident(std::vector<Slice> slices) {
  RequestInfo request = {
      "client: MakeResident", RequestInfo::Kind::kSpilling, {}};
  std::erase_if(slices,
                [](const Slice& one) { return one.buffer->under_kernel; });
  BeginUses(slices, request);
  if (slices.empty()) return;
  std::vector<AnyBuffer> reads;
  std::vector<WritableBuffer> writes;
  // Copying each slice to itself marks the request's place in the ByteModel.
  std::vector<ByteModel::Move> marks;
  for (Slice& slice : slices) {
    slice.written = world_.OneIn(2);
    if (slice.written) {
      writes.emplace_back(slice.handle());
    } else {
      reads.emplace_back(slice.handle());
    }
    marks.push_back({slice.range(), slice.range()});
  }
  const size_t marker = context_.bytes.AddWrite(std::move(marks));
  context_.bytes.NoteSuccess(marker);
  ResidencyOptions options = {.priority = world_.Below(2)};
  if (world_.OneIn(4)) {
    options.wait = absl::InfiniteDuration();
  } else if (world_.OneIn(2)) {
    const Duration wait = context_.DrawTimeout();
    options.wait = absl::FromChrono(wait);
    request.deadline = world_.now() + wait;
  }
  context_.replies.Watch(
      request, service_.MakeResident(reads, writes, options),
      [this, slices, marker](absl::StatusOr<Residency> granted) {
        if (granted.ok()) OnResident({*std::move(granted), slices}, marker);
        EndUses(slices);
        if (!keeps_) return StopKeeping();
        MaybeFollowWith([this] {
          if (!held_.empty()) End(std::prev(held_.end()));
        });
      });
}

void SpillClient::EndResidency() {
  if (held_.empty()) return;
  End(std::next(held_.begin(),
                world_.Below(static_cast<ptrdiff_t>(held_.size()))));
}

void SpillClient::End(std::list<Held>::iterator held) {
  const std::vector<Slice> slices = held->slices;
  if (!world_.OneIn(3)) RunKernel(*held);
  Drop(held);
  // Kernels write only zeros, so the buffer needs other bytes at times.
  if (Buffer& buffer = *slices.front().buffer;
      buffer.held() && !buffer.under_kernel && !world_.OneIn(3)) {
    copies_.Overwrite(buffer);
  }
  MaybeFollowWith([this, slices] { SpillSlices(slices); });
}

void SpillClient::MaybeFollowWith(std::function<void()> step) {
  if (!keeps_ || !follows_up_ || world_.OneIn(5)) return;
  next_steps_.push_back(std::move(step));
  timer_.FireIn(world_.UpTo(20us));
}

void SpillClient::SpillSlices(std::vector<Slice> slices) {
  RequestInfo request = {"client: Spill", RequestInfo::Kind::kSpilling, {}};
  BeginUses(slices, request);
  if (slices.empty()) return;
  std::vector<AnyBuffer> buffers;
  buffers.reserve(slices.size());
  for (const Slice& slice : slices) buffers.emplace_back(slice.handle());
  context_.replies.Watch(
      request, service_.Spill(buffers),
      [this, slices](const absl::Status& status) {
        if (status.ok()) world_.Count("checked: a spill");
        EndUses(slices);
        MaybeFollowWith([this, slices] { MakeSlicesResident(slices); });
      });
}

void SpillClient::Discard() {
  RequestInfo request = {"client: Discard", RequestInfo::Kind::kSpilling, {}};
  std::vector<Slice> slices = DrawSlices();
  BeginUses(slices, request);
  if (slices.empty()) return;
  std::vector<WritableBuffer> buffers;
  std::vector<ByteModel::Move> zeros;
  for (const Slice& slice : slices) {
    buffers.emplace_back(slice.handle());
    zeros.push_back({.to = slice.range()});
  }
  const size_t write = context_.bytes.AddWrite(std::move(zeros));
  context_.replies.Watch(request, service_.Discard(buffers),
                         [this, slices, write](const absl::Status& status) {
                           if (status.ok()) {
                             context_.bytes.NoteSuccess(write);
                             for (const Slice& slice : slices)
                               context_.buffers.Observe(write, *slice.buffer);
                             world_.Count("checked: a discard");
                           }
                           EndUses(slices);
                         });
}

void SpillClient::StopKeeping() {
  keeps_ = false;
  for (auto next = held_.begin(); next != held_.end();) Drop(next++);
}

std::vector<SpillClient::Slice> SpillClient::DrawSlices() {
  std::vector<Slice> slices;
  for (uint64_t left = world_.Skewed(3); left != 0; --left) {
    Buffer* const buffer =
        context_.buffers.Pick([](const Buffer& one) { return one.spillable; });
    if (buffer == nullptr) return slices;
    const size_t size = buffer->memory.size();
    const size_t bytes = world_.OneIn(2) ? size : 1 + world_.Below(size);
    slices.push_back({buffer, world_.Below(size - bytes + 1), bytes});
  }
  return slices;
}

void SpillClient::BeginUses(std::vector<Slice>& slices, RequestInfo& request) {
  std::erase_if(slices, [](const Slice& one) { return !one.buffer->held(); });
  for (const Slice& slice : slices) {
    ++slice.buffer->users;
    request.pools |= slice.buffer->pools;
    // The request keeps the buffer allocated, even if its handle is dropped.
    context_.room.BeginHold();
  }
}

void SpillClient::EndUses(const std::vector<Slice>& slices) {
  for (const Slice& slice : slices) {
    context_.buffers.EndUse(*slice.buffer);
    context_.room.EndHold();
  }
}

void SpillClient::OnResident(Held held, size_t marker) {
  for (const Slice& slice : held.slices) {
    // Reads the bytes at the address that the buffer has always had.
    context_.machine.memory().OwnerOf(slice.memory());
    context_.machine.resident_ranges().push_back(slice.memory());
    context_.bytes.Observe(marker, slice.buffer->number, slice.buffer->memory);
  }
  world_.Count("checked: a residency");
  context_.room.BeginHold();
  held_.push_back(std::move(held));
}

void SpillClient::RunKernel(const Held& held) {
  const auto slice = std::ranges::find_if(held.slices, [](const Slice& one) {
    return one.written && one.buffer->held() && one.buffer->users == 0 &&
           !one.buffer->under_kernel;
  });
  if (slice == held.slices.end()) return;
  Buffer* const buffer = slice->buffer;
  StreamModel* const stream = copies_.StreamOf(buffer->view.device());
  if (stream == nullptr) return;
  world_.Count("client: kernel under a residency", buffer->number);
  const size_t write = context_.bytes.AddWrite({{.to = slice->range()}});
  std::byte* const data = slice->memory().data();
  buffer->under_kernel = true;
  copies_.PushKernel(*stream, {.pieces = {{data, data, slice->bytes}},
                               .ended = [this, buffer, write](bool ran) {
                                 buffer->under_kernel = false;
                                 buffer->needs_residency = false;
                                 if (ran) context_.bytes.NoteSuccess(write);
                               }});
  const absl::Status status = world_.OneIn(4)
                                  ? slice->handle().RecordUse(stream->view())
                                  : held.residency.RecordUse(stream->view());
  RequestInfo request = {"RecordUse", RequestInfo::Kind::kQuery, {}};
  for (const Slice& one : held.slices) request.pools |= one.buffer->pools;
  context_.replies.Verify(request, status);
  buffer->needs_residency = buffer->under_kernel && !status.ok();
}

void SpillClient::Drop(std::list<Held>::iterator held) {
  for (const Slice& slice : held->slices) {
    if (slice.buffer->needs_residency) return;
  }
  world_.Count("client: drop a residency");
  std::vector<Bytes>& ranges = context_.machine.resident_ranges();
  for (const Slice& slice : held->slices) {
    ranges.erase(std::ranges::find_if(ranges, [&](Bytes one) {
      return one.data() == slice.memory().data() && one.size() == slice.bytes;
    }));
  }
  held_.erase(held);
  context_.room.EndHold();
}

}  // namespace berth::simulation
