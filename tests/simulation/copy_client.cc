#include "simulation/copy_client.h"

#include <algorithm>
#include <filesystem>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

#include "berth/checkpoint.h"
#include "berth/file.h"
#include "berth/host_buf.h"
#include "berth/reason.h"
#include "simulation/simulated_runtime.h"
#include "support/scratch_folder.h"

namespace berth::simulation {
namespace {

using internal::View;
using DeviceBytes = DeviceRef<std::byte>;
using FileBytes = FileRange<std::byte>;
using HostBytes = HostBuf<std::byte>;

// Calls `function` with the handles that a user would have.
template <typename Function>
auto WithMemoryHandles(const View& to, const View& from, Function function) {
  if (to.device() < 0) return function(HostBytes(to), DeviceBytes(from));
  if (from.device() < 0) return function(DeviceBytes(to), HostBytes(from));
  return function(DeviceBytes(to), DeviceBytes(from));
}

}  // namespace

template <typename Function>
auto CopyClient::WithHandles(const Pair& pair, Function function) {
  const View to = ViewOrAlias(pair.to);
  const View from = ViewOrAlias(pair.from);
  const bool to_file = pair.to.buffer->file != nullptr;
  const bool from_file = pair.from.buffer->file != nullptr;
  if (!to_file && !from_file) return WithMemoryHandles(to, from, function);
  if (to_file && from_file) {
    world_.Count("copy: between files");
    return function(FileBytes(to), FileBytes(from));
  }
  if (to.device() < 0 && from.device() < 0) {
    world_.Count("copy: between a file and host memory");
    return to_file ? function(FileBytes(to), HostBytes(from))
                   : function(HostBytes(to), FileBytes(from));
  }
  world_.Count("copy: between a file and a device");
  return to_file ? function(FileBytes(to), DeviceBytes(from))
                 : function(DeviceBytes(to), FileBytes(from));
}

void CopyClient::Job::Add(const Pair& pair) {
  moves.push_back({pair.to.range(), pair.from.range()});
  // A copy with no device at either end is queued on the first device.
  if (pair.to.buffer->on_host() && pair.from.buffer->on_host())
    request.pools.set(0);
  Use(*pair.to.buffer);
  Use(*pair.from.buffer);
}

void CopyClient::Job::Use(Buffer& buffer) {
  if (!buffer.on_host()) request.pools |= buffer.pools;
  request.uses_spillable |= buffer.spillable;
  if (std::find(uses.begin(), uses.end(), &buffer) == uses.end())
    uses.push_back(&buffer);
}

void CopyClient::Copy() {
  if (const std::optional<Pair> pair = DrawPair())
    SendCopy(DrawJob("client: Copy"), *pair);
}

void CopyClient::CopyMany() {
  Job job = DrawJob("client: CopyMany");
  CopyList list;
  for (int left = 1 + world_.Below(4); left != 0; --left) {
    std::optional<Pair> pair = DrawPair();
    // Entries between the same two buffers are planned together.
    for (; pair; pair = DrawPair(*pair->to.buffer, *pair->from.buffer)) {
      job.Add(*pair);
      WithHandles(
          *pair, [&](const auto& to, const auto& from) { list.Add(to, from); });
      if (world_.OneIn(2)) break;
    }
  }
  if (list.empty()) return;
  const CopyOptions options = job.options;
  Watch(std::move(job), service_.CopyMany(std::move(list), options));
}

void CopyClient::CopyBlocks() {
  const std::optional<Pair> pair = DrawPair();
  if (!pair) return;
  // Lists of 1800 blocks need more batches than a stream holds at once.
  SendBlocks(*pair, !world_.OneIn(8) ? 24 : world_.OneIn(2) ? 450 : 1800);
}

void CopyClient::SendBlocks(const Pair& pair, size_t most_blocks) {
  const size_t blocks = std::min(pair.to.bytes, most_blocks);
  const size_t block = pair.to.bytes / blocks;
  Job job = DrawJob("client: CopyMany of blocks");
  std::vector<BlockMove> moves;
  // Some lists write a block more than once.
  const bool repeats = world_.OneIn(4);
  for (size_t next = world_.Below(2); next < blocks; next += 2) {
    const size_t to = repeats && world_.OneIn(8) ? world_.Below(blocks) : next;
    const size_t from = world_.Below(blocks);
    moves.push_back({to, from});
    job.Add({{pair.to.buffer, pair.to.offset + to * block, block},
             {pair.from.buffer, pair.from.offset + from * block, block}});
  }
  if (moves.empty()) return;
  CopyList list;
  WithHandles(pair, [&](const auto& to, const auto& from) {
    list.AddBlocks(to, from, block, moves);
  });
  const CopyOptions options = job.options;
  Watch(std::move(job), service_.CopyMany(std::move(list), options));
}

void CopyClient::CopyRows() {
  std::optional<Pair> pair = DrawPair();
  if (!pair) return;
  Slice& to = pair->to;
  Slice& from = pair->from;
  const size_t rows =
      world_.Skewed(std::min<size_t>(to.bytes, world_.OneIn(16) ? 600 : 24));
  const size_t most_pitch = to.bytes / rows;
  const size_t width = 1 + world_.Below(most_pitch);
  const auto draw_pitch = [&] {
    return world_.OneIn(3) ? width
                           : width + world_.Below(most_pitch - width + 1);
  };
  size_t to_pitch = draw_pitch();
  size_t from_pitch = draw_pitch();
  if (to.buffer == from.buffer && 2 * width <= most_pitch) {
    // Each row is read from the gap after the row that it is written to.
    from = {to.buffer, to.offset + width, to.bytes - width};
    to_pitch = from_pitch = most_pitch;
  }
  Job job = DrawJob("client: CopyMany of rows");
  for (size_t row = 0; row < rows; ++row) {
    job.Add({{to.buffer, to.offset + row * to_pitch, width},
             {from.buffer, from.offset + row * from_pitch, width}});
  }
  CopyList list;
  WithHandles(*pair, [&](const auto& target, const auto& source) {
    list.AddRows(target, to_pitch, source, from_pitch, width, rows);
  });
  const CopyOptions options = job.options;
  Watch(std::move(job), service_.CopyMany(std::move(list), options));
}

void CopyClient::AddFile() {
  world_.Count("client: open a file",
               context_.buffers.AddFile(context_.DrawSize()).number);
}

void CopyClient::Save() {
  Job job = {.request = {"client: Save", RequestInfo::Kind::kSave, {}}};
  TensorMap tensors;
  // The tensors have one dtype, so they are stored in the order of their names.
  size_t total = 0;
  for (int left = 1 + world_.Below(3); left != 0; --left) {
    Buffer* const buffer = PickOnDevice();
    if (buffer == nullptr) return;
    const Slice from = DrawSlice(*buffer, world_.Skewed(buffer->memory.size()));
    tensors.insert_or_assign(
        std::to_string(tensors.size()),
        Tensor(DeviceBytes(from.view()), {static_cast<int64_t>(from.bytes)}));
    job.moves.push_back({{0, total, from.bytes}, from.range()});
    job.Use(*buffer);
    total += from.bytes;
  }
  std::vector<std::byte> blank(total);
  const size_t saved = context_.bytes.AddBuffer(blank);
  for (ByteModel::Move& move : job.moves) move.to.buffer = saved;

  const auto folder = std::make_shared<test::ScratchFolder>();
  const std::filesystem::path path = folder->path() / "saved.safetensors";
  job.check = [=, this](const absl::Status& status, size_t write) {
    if (!status.ok()) {
      return world_.Require(std::filesystem::is_empty(folder->path()),
                            "a failed save left a file");
    }
    std::string file = test::ReadFile(path);
    world_.Require(file.size() > total && Checkpoint::Open(path).ok(),
                   "a saved file is not whole");
    context_.bytes.Observe(write, saved,
                           std::as_writable_bytes(std::span(file)).last(total));
    world_.Count("checked: a save");
  };
  Watch(std::move(job), SaveCheckpoint(service_, path, tensors));
}

void CopyClient::Fill() {
  if (Buffer* const buffer = PickOnDevice()) SendFill(*buffer);
}

void CopyClient::SendFill(Buffer& buffer) {
  const Slice to = DrawSlice(buffer, 1 + world_.Below(buffer.memory.size()));
  const auto value =
      static_cast<std::byte>(world_.OneIn(2) ? 0 : world_.Below(128));
  Job job = DrawJob("client: Fill");
  job.moves.push_back({.to = to.range(), .value = value});
  job.Use(buffer);
  Watch(job, service_.Fill(DeviceBytes(to.view()), value, job.options));
}

void CopyClient::Submit() {
  Buffer* const one = PickOnDevice();
  if (one == nullptr) return;
  Buffer* const other = context_.buffers.Pick([&](const Buffer& next) {
    return next.kind == Buffer::Kind::kPinned ||
           (next.kind == Buffer::Kind::kDevice && next.pools == one->pools);
  });
  const std::optional<Pair> pair = DrawPair(*one, *other);
  if (!pair) return;
  Job job = DrawJob("client: Submit");
  job.Add(*pair);
  job.request.kind = RequestInfo::Kind::kLaunch;
  const backend::Piece piece = {pair->to.data(), pair->from.data(),
                                pair->to.bytes};
  const auto launch = [this, piece](const Stream& stream) {
    world_.Require(world_.role() == Role::kWorker, "a launch ran on no worker");
    PushKernel(StreamModel::Of(stream.handle()), {.pieces = {piece}});
    // This may cancel the launch itself, when it is too late to stop it.
    if (world_.OneIn(2)) context_.replies.CancelAny();
    if (world_.OneIn(16)) throw std::runtime_error(kInjected);
  };
  const Device device = service_.device(one->view.device());
  Watch(job, WithMemoryHandles(pair->to.view(), pair->from.view(),
                               [&](const auto& to, const auto& from) {
                                 return device.Submit(launch, {from}, {to},
                                                      job.options);
                               }));
}

void CopyClient::Overwrite(Buffer& buffer) {
  const size_t bytes = buffer.memory.size();
  Buffer& source = context_.buffers.AddOrdinary(bytes, /*borrowed=*/false);
  SendCopy(DrawJob("client: Copy over a buffer"),
           {DrawSlice(buffer, bytes), DrawSlice(source, bytes)});
}

void CopyClient::RunKernel() {
  Buffer* const buffer = context_.buffers.Pick([](const Buffer& one) {
    return one.kind == Buffer::Kind::kDevice && one.users == 0 &&
           !one.spillable;
  });
  if (buffer == nullptr) return;
  StreamModel* const stream = StreamOf(buffer->view.device());
  if (stream == nullptr) return;
  world_.Count("client: kernel", buffer->number);
  const Slice all = {buffer, 0, buffer->memory.size()};
  const size_t write = context_.bytes.AddWrite({{.to = all.range()}});
  buffer->under_kernel = true;
  PushKernel(*stream, {.pieces = {{all.data(), all.data(), all.bytes}},
                       .ended = [this, buffer, write](bool ran) {
                         buffer->under_kernel = false;
                         if (ran) context_.bytes.NoteSuccess(write);
                       }});

  Buffer& target = PickPartner();
  if (&target != buffer) {
    const size_t bytes = std::min(all.bytes, target.memory.size());
    Job job = DrawJob("client: Copy after a kernel");
    job.options.after = stream->view();
    SendCopy(std::move(job),
             {DrawSlice(target, bytes), DrawSlice(*buffer, bytes)});
  }
  if (world_.OneIn(2)) return;
  world_.Count("client: RecordUse", buffer->number);
  const absl::Status status =
      DeviceBytes(buffer->view).RecordUse(stream->view());
  context_.replies.Verify(
      {"RecordUse", RequestInfo::Kind::kQuery, buffer->pools}, status);
  if (status.ok()) context_.buffers.Drop(*buffer);
}

void CopyClient::QueueDeeply() {
  Buffer* const one = PickOnDevice();
  if (one == nullptr) return;
  Buffer& other = PickPartner();
  const std::optional<Pair> first = DrawPair(*one, other);
  const int device = one->view.device();
  const absl::StatusOr<Stream> stream = Stream::Create(service_.device(device));
  context_.replies.Verify(
      {"Stream::Create", RequestInfo::Kind::kQuery, Only(device)},
      stream.status());
  if (!first || !stream.ok()) return;
  private_streams_.push_back(*stream);
  Job unrelated = {.request = {"client: Copy past a deep queue",
                               RequestInfo::Kind::kCopy,
                               {}},
                   .answered = std::make_shared<bool>(false)};
  PushKernel(
      StreamModel::Of(stream->handle()),
      {.may_end = [answered = unrelated.answered] { return *answered; }});
  SendCopy({.request = {.name = "client: Copy at the head of a deep queue",
                        .kind = RequestInfo::Kind::kCopy,
                        .pools = {},
                        .followed = Only(device)},
            .options = {.after = *stream}},
           *first);

  for (uint64_t left = world_.Skewed(400); left != 0; --left) {
    const std::optional<Pair> pair = DrawPair(*one, other);
    if (!pair || world_.OneIn(8)) {
      SendFill(*one);
    } else if (world_.OneIn(4)) {
      SendBlocks(*pair, 24);
    } else {
      SendCopy(DrawJob("client: Copy in a deep queue"), *pair);
    }
    if (world_.OneIn(8)) context_.replies.CancelAny();
  }

  Buffer* const idle = context_.buffers.Pick([&](const Buffer& next) {
    return next.kind == Buffer::Kind::kDevice && next.pools == one->pools &&
           next.users == 0 && !next.under_kernel;
  });
  *unrelated.answered = idle == nullptr;
  if (idle == nullptr) return;
  const size_t bytes = idle->memory.size();
  SendCopy(std::move(unrelated),
           {{&context_.buffers.AddOrdinary(bytes, world_.OneIn(2)), 0, bytes},
            {idle, 0, bytes}});
}

void CopyClient::Synchronize() {
  const int device = context_.DrawDevice();
  context_.replies.Watch(
      {"client: Synchronize", RequestInfo::Kind::kSynchronize, Only(device)},
      service_.device(device).Synchronize(), [](const absl::Status&) {});
}

Buffer* CopyClient::PickOnDevice() {
  return context_.buffers.Pick(
      [](const Buffer& one) { return one.kind == Buffer::Kind::kDevice; });
}

Buffer& CopyClient::PickPartner() {
  Buffer* const partner = context_.buffers.Pick([](const Buffer& other) {
    return other.kind != Buffer::Kind::kReservation;
  });
  if (partner != nullptr && !world_.OneIn(8)) return *partner;
  return context_.buffers.AddOrdinary(context_.DrawSize(), world_.OneIn(2));
}

// In either direction. Unset if the two would overlap.
std::optional<CopyClient::Pair> CopyClient::DrawPair(Buffer& one,
                                                     Buffer& other) {
  const size_t most = std::min(one.memory.size(), other.memory.size());
  const size_t bytes = world_.OneIn(2) ? most : world_.Skewed(most);
  Pair pair = {DrawSlice(one, bytes), DrawSlice(other, bytes)};
  if (Overlap({pair.to.data(), bytes}, {pair.from.data(), bytes}))
    return std::nullopt;
  if (world_.OneIn(2)) std::swap(pair.to, pair.from);
  return pair;
}

std::optional<CopyClient::Pair> CopyClient::DrawPair() {
  // Berth copies between two buffers only if one is on a device or is a file.
  Buffer* const one = context_.buffers.Pick([](const Buffer& next) {
    return next.kind == Buffer::Kind::kDevice || next.file != nullptr;
  });
  return one == nullptr ? std::nullopt : DrawPair(*one, PickPartner());
}

CopyClient::Slice CopyClient::DrawSlice(Buffer& buffer, size_t bytes) {
  return {&buffer, world_.Below(buffer.memory.size() - bytes + 1), bytes};
}

CopyClient::Job CopyClient::DrawJob(const char* name) {
  Job job = {.request = {name, RequestInfo::Kind::kCopy, {}}};
  if (world_.OneIn(5)) job.options.priority = Priority::kUrgent;
  if (world_.OneIn(6)) {
    job.request.deadline = world_.now() + context_.DrawTimeout();
    job.options.deadline = WallTimeAt(job.request.deadline);
  }
  if (!world_.OneIn(12)) return job;
  const int device = context_.DrawDevice();
  if (StreamModel* stream = StreamOf(device)) {
    PushKernel(*stream, {});
    job.options.after = stream->view();
    job.request.followed = Only(device);
  }
  return job;
}

StreamModel* CopyClient::StreamOf(int device) {
  std::optional<Stream>& stream = streams_[device];
  if (!stream) {
    const absl::StatusOr<Stream> made = Stream::Create(service_.device(device));
    context_.replies.Verify(
        {"Stream::Create", RequestInfo::Kind::kQuery, Only(device)},
        made.status());
    if (!made.ok()) return nullptr;
    stream = *made;
  }
  return &StreamModel::Of(stream->handle());
}

void CopyClient::PushKernel(StreamModel& stream, StreamModel::Work work) {
  context_.room.BeginHold();
  work.longest = world_.OneIn(8) ? 30ms : 1ms;
  work.ended = [this, then = std::move(work.ended)](bool ran) {
    context_.room.EndHold();
    if (then) then(ran);
  };
  stream.Push(std::move(work));
}

void CopyClient::SendCopy(Job job, const Pair& pair) {
  job.Add(pair);
  Watch(job, WithHandles(pair, [&](const auto& to, const auto& from) {
          return service_.Copy(to, from, job.options);
        }));
}

View CopyClient::ViewOrAlias(const Slice& slice) {
  if (const MappedFile* const file = slice.buffer->file) {
    if (!world_.OneIn(8)) return slice.view();
    world_.Count("client: open a file again", slice.buffer->number);
    return ViewOf(file->Open().Slice(slice.offset, slice.bytes));
  }
  if (!slice.buffer->on_host() || !world_.OneIn(16)) return slice.view();
  world_.Count("client: borrow a buffer's memory", slice.buffer->number);
  context_.room.BeginHold();
  const Owner owner(new View(slice.view()), [this](const View* view) {
    delete view;
    context_.room.EndHold();
  });
  return View::Borrow(slice.data(), slice.bytes, owner);
}

void CopyClient::Watch(Job job, Future<void> future) {
  const size_t write = context_.bytes.AddWrite(std::move(job.moves));
  const RequestInfo request = job.request;
  if (future.ready()) {
    context_.bytes.NoteRefusal(write);
    if (job.answered) *job.answered = true;
    return context_.replies.Watch(
        request, std::move(future), [this](const absl::Status& status) {
          world_.Require(!status.ok(), "a copy succeeded before it was sent");
        });
  }
  for (Buffer* const buffer : job.uses) ++buffer->users;
  if (job.request.kind == RequestInfo::Kind::kLaunch) context_.room.BeginHold();
  context_.replies.Watch(
      request, std::move(future),
      [this, write, sent = std::move(job)](const absl::Status& status) {
        OnReply(sent, write, status);
      });
}

void CopyClient::OnReply(const Job& job, size_t write,
                         const absl::Status& status) {
  if (job.answered) *job.answered = true;
  const bool early = ReasonOf(status) == Reason::kStillRunning;
  world_.Require(!early || context_.replies.MayBeAnsweredEarly(job.request),
                 "a reply overtook its work for no cause");
  if (!early) RequireWorkEnded(job);
  if (job.request.kind == RequestInfo::Kind::kLaunch)
    context_.room.EndHold(early ? 50ms : 0ms);
  if (status.ok()) context_.bytes.NoteSuccess(write);
  if (job.check) job.check(status, write);
  for (Buffer* const buffer : job.uses) {
    if (status.ok()) context_.buffers.Observe(write, *buffer);
    if (buffer->kind == Buffer::Kind::kBorrowed) {
      if (!status.ok() && buffer->held()) context_.buffers.Drop(*buffer);
    } else if (early) {
      continue;
    }
    context_.buffers.EndUse(*buffer);
  }
}

// After the reply a request's buffers may be reused, so no device work may
// still touch them. BufferSet would notice only if an allocation came in time.
void CopyClient::RequireWorkEnded(const Job& job) const {
  for (Buffer* const buffer : job.uses) {
    // The service may be moving a spillable buffer's pages.
    if (!buffer->held() || buffer->users != 1 || buffer->under_kernel ||
        buffer->spillable) {
      continue;
    }
    world_.Count("checked: no work after a reply");
    world_.Require(!context_.machine.IsInUse(buffer->memory),
                   "a request let its buffers go under unfinished work");
  }
}

}  // namespace berth::simulation
