#ifndef BERTH_TESTS_SIMULATION_COPY_CLIENT_H_
#define BERTH_TESTS_SIMULATION_COPY_CLIENT_H_

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "berth/service.h"
#include "berth/stream.h"
#include "simulation/run_context.h"

namespace berth::simulation {

// A client that sends copies and kernels. Each method sends a random request,
// or none if there are no suitable buffers.
class CopyClient {
 public:
  // `context` must outlive the client, and `service` every call on the client.
  CopyClient(RunContext& context, const Service& service)
      : context_(context), world_(context.world), service_(service) {}

  void Copy();
  // Copies new random bytes to all of `buffer`.
  void Overwrite(Buffer& buffer);
  void CopyMany();
  // Sends a list of equal blocks, at times more than fit in one batch.
  void CopyBlocks();
  // Sends a strided copy, at times between the columns of one matrix.
  void CopyRows();
  // Adds a file to the buffers that the other methods copy.
  void AddFile();
  // Saves a few slices of device buffers as a checkpoint.
  void Save();
  void Fill();
  void Submit();
  // Writes a buffer with a kernel on the client's own stream, and sends a copy
  // from the buffer that follows that stream. May then call RecordUse and drop
  // the buffer.
  void RunKernel();
  // Queues hundreds of requests on two buffers behind a kernel, which ends only
  // when a later copy of other bytes has been answered.
  void QueueDeeply();
  void Synchronize();

  // The client's stream on `device`, or null if it cannot be created.
  StreamModel* StreamOf(int device);
  void PushKernel(StreamModel& stream, StreamModel::Work work);

 private:
  struct Slice {
    Buffer* buffer;
    size_t offset;
    size_t bytes;

    ByteModel::Range range() const { return {buffer->number, offset, bytes}; }
    std::byte* data() const { return buffer->memory.data() + offset; }
    internal::View view() const { return buffer->view.Slice(offset, bytes, 1); }
  };

  struct Pair {
    Slice to;
    Slice from;
  };

  // A request that is being put together.
  struct Job {
    RequestInfo request;
    CopyOptions options = {};
    std::vector<ByteModel::Move> moves = {};
    std::vector<Buffer*> uses = {};
    // If not null, set to true when the reply comes.
    std::shared_ptr<bool> answered = nullptr;
    // If not null, called with the reply and the number of the job's write.
    std::function<void(const absl::Status&, size_t write)> check = nullptr;

    void Add(const Pair& pair);
    void Use(Buffer& buffer);
  };

  Buffer* PickOnDevice();
  Buffer& PickPartner();
  std::optional<Pair> DrawPair(Buffer& one, Buffer& other);
  std::optional<Pair> DrawPair();
  Slice DrawSlice(Buffer& buffer, size_t bytes);
  Job DrawJob(const char* name);

  void SendCopy(Job job, const Pair& pair);
  // Returns the slice's handle or, now and then, a borrowed alias of its host
  // memory or a second File on its file, to test ordering between two handles
  // on the same bytes.
  internal::View ViewOrAlias(const Slice& slice);
  // Calls `function(to, from)` with the handles of ViewOrAlias.
  template <typename Function>
  auto WithHandles(const Pair& pair, Function function);
  void SendBlocks(const Pair& pair, size_t most_blocks);
  void SendFill(Buffer& buffer);
  void Watch(Job job, Future<void> future);
  void OnReply(const Job& job, size_t write, const absl::Status& status);
  void RequireWorkEnded(const Job& job) const;

  RunContext& context_;
  World& world_;
  const Service& service_;
  std::array<std::optional<Stream>, kPinnedPool> streams_;
  // The streams that QueueDeeply blocks. No other request may follow them.
  std::vector<Stream> private_streams_;
};

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_COPY_CLIENT_H_
