#ifndef BERTH_TESTS_SIMULATION_COPY_CLIENT_H_
#define BERTH_TESTS_SIMULATION_COPY_CLIENT_H_

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "berth/service.h"
#include "berth/stream.h"
#include "simulation/scene.h"

namespace berth::simulation {

// Moves bytes, by copies and by kernels. Each call sends a random request, or
// none if there are no buffers for it.
class CopyClient {
 public:
  // `scene` must outlive it, and `service` its calls.
  CopyClient(Scene& scene, const Service& service)
      : scene_(scene), world_(scene.world), service_(service) {}

  void Copy();
  void CopyMany();
  // More pieces than one batch takes.
  void CopyBlocks();
  void Fill();
  void Submit();
  // Writes a buffer on a stream of its own. It copies from the buffer after
  // that stream, and may record the use and drop it.
  void RunKernel();
  // Queues hundreds of requests on two buffers behind a kernel, which ends only
  // when a later copy of other bytes has been answered.
  void QueueDeeply();
  void Synchronize();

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
    Request request;
    CopyOptions options = {};
    std::vector<ByteModel::Move> moves = {};
    std::vector<Buffer*> uses = {};
    // If not null, it is set at the reply.
    std::shared_ptr<bool> answered = nullptr;

    void Add(const Pair& pair);
    void Use(Buffer& buffer);
  };

  Buffer* PickOnDevice();
  Buffer& PickPartner();
  std::optional<Pair> DrawPair(Buffer& one, Buffer& other);
  std::optional<Pair> DrawPair();
  Slice DrawSlice(Buffer& buffer, size_t bytes);
  Job DrawJob(const char* name);
  // Null if it cannot be made.
  Pipeline* StreamOf(int device);
  void PushKernel(Pipeline& stream, Pipeline::Work work);

  void SendCopy(Job job, const Pair& pair);
  // Now and then, host memory is reached through a second block.
  internal::View ViewOrAlias(const Slice& slice);
  void SendBlocks(const Pair& pair, size_t most_blocks);
  void SendFill(Buffer& buffer);
  void Watch(Job job, Future<void> future);
  void OnReply(const Job& job, size_t write, const absl::Status& status);
  void RequireWorkEnded(const Job& job) const;

  Scene& scene_;
  World& world_;
  const Service& service_;
  std::array<std::optional<Stream>, kPinnedPool> streams_;
  // QueueDeeply's, which no other request may be behind.
  std::vector<Stream> private_streams_;
};

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_COPY_CLIENT_H_
