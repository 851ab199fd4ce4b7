#ifndef BERTH_TESTS_SIMULATION_MEMORY_CLIENT_H_
#define BERTH_TESTS_SIMULATION_MEMORY_CLIENT_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "berth/service.h"
#include "berth/tensor_map.h"
#include "simulation/run_context.h"

namespace berth::simulation {

// A client that allocates and frees. Each method sends a random request.
class MemoryClient {
 public:
  // `context` must outlive the client, and `service` every call on the client.
  MemoryClient(RunContext& context, const Service& service)
      : context_(context), world_(context.world), service_(service) {}

  void Allocate();
  void AllocatePinned();
  void AllocateGroup();
  void Reserve();
  void Migrate();
  // Loads a small checkpoint, checks its tensors and drops them.
  void Load();
  void Drop();
  // Drops all buffers in one pool, and at once allocates the whole pool.
  void Reclaim();

  void Drain();
  void ResumeAll();
  // Sends Stats, EmptyCache or a similar request.
  void Query();

  // From now on the client drops each buffer as soon as it is granted.
  void StopKeeping() { keeps_ = false; }

 private:
  // An allocation request, with what is needed to check its reply.
  struct Order {
    RequestInfo request;
    AllocateOptions options = {};
    std::vector<uint64_t> sizes = {};
    bool keep = true;
    FreeMemoryModel::Mark mark = {};

    // The most free memory that `sizes[member]` can need.
    uint64_t ClaimFor(size_t member) const;
  };

  Order DrawOrder(const char* name, std::vector<uint64_t> sizes);
  void DrawWait(Order& order);
  void Claim(Order& order);
  template <typename T>
  void Watch(Order order, Future<T> future);
  // Whether enough memory was surely free, so that a refusal would be a bug.
  bool MustBeGranted(const Order& order) const;
  void OnRefused(const Order& order, const absl::Status& why);
  // Returns the bytes that the new buffer holds in the FreeMemoryModel.
  uint64_t OnGranted(const Order& order, size_t member, int device);
  void Keep(const Order& order, size_t member, const internal::View& view);
  // `expected` has the bytes that each tensor should hold, by name.
  void OnLoaded(const Order& order, const TensorMap& model,
                const std::map<std::string, std::string>& expected);
  // Records the buffer's tenant, and fails the run if it is over its quota.
  void Charge(const Order& order, size_t member, Buffer& buffer);

  RunContext& context_;
  World& world_;
  const Service& service_;
  Pools drained_;
  bool keeps_ = true;
  // Pending or failed migrations and loads, by tenant. They may leave the
  // tenant's bytes in memory that the clients never saw, so that cannot be
  // checked.
  std::map<std::string_view, int> unseen_writes_;
};

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_MEMORY_CLIENT_H_
