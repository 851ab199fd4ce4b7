#ifndef BERTH_TESTS_SIMULATION_MEMORY_CLIENT_H_
#define BERTH_TESTS_SIMULATION_MEMORY_CLIENT_H_

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "berth/service.h"
#include "simulation/scene.h"

namespace berth::simulation {

// Asks for memory and gives it back. Each call sends a random request.
class MemoryClient {
 public:
  // `scene` must outlive it, and `service` its calls.
  MemoryClient(Scene& scene, const Service& service)
      : scene_(scene), world_(scene.world), service_(service) {}

  void Allocate();
  void AllocatePinned();
  void AllocateGroup();
  void Reserve();
  void Migrate();
  void Drop();
  // Drops all that it has in one pool, and at once asks for the whole of it.
  void Reclaim();

  void Drain();
  void ResumeAll();
  // Stats, EmptyCache and the like.
  void Query();

  // From now on it keeps nothing that it is granted.
  void StopKeeping() { keeps_ = false; }

 private:
  struct Order {
    Request request;
    AllocateOptions options = {};
    std::vector<uint64_t> sizes = {};
    bool keep = true;
    RoomModel::Mark mark = {};

    // The most room that one of `sizes` can need.
    uint64_t ClaimFor(size_t member) const;
  };

  Order DrawOrder(const char* name, std::vector<uint64_t> sizes);
  void DrawWait(Order& order);
  void Claim(Order& order);
  template <typename T>
  void Watch(Order order, Future<T> future);
  // Whether promise 4 rules out a refusal.
  bool WasOwed(const Order& order) const;
  void OnRefused(const Order& order, const absl::Status& why);
  // Returns what the buffer is to hold in the RoomModel.
  uint64_t OnGranted(const Order& order, size_t member, int device);
  void Keep(const Order& order, size_t member, const internal::View& view);
  // Notes whose it is, and holds that tenant to its quota.
  void Charge(const Order& order, size_t member, Buffer& buffer);

  Scene& scene_;
  World& world_;
  const Service& service_;
  Pools drained_;
  bool keeps_ = true;
  // By tenant. A migration that fails may have left that tenant's bytes in
  // memory that the clients never saw.
  std::map<std::string_view, int> unseen_migrations_;
};

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_MEMORY_CLIENT_H_
