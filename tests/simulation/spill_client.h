#ifndef BERTH_TESTS_SIMULATION_SPILL_CLIENT_H_
#define BERTH_TESTS_SIMULATION_SPILL_CLIENT_H_

#include <cstddef>
#include <functional>
#include <list>
#include <utility>
#include <vector>

#include "berth/residency.h"
#include "berth/service.h"
#include "simulation/copy_client.h"
#include "simulation/run_context.h"

namespace berth::simulation {

// A client that makes spillable buffers resident, runs kernels on them, and
// spills and discards them. Each method sends a random request, or none if
// there are no suitable buffers.
class SpillClient {
 public:
  // `context` and `copies` must outlive the client, and `service` every call on
  // the client.
  SpillClient(RunContext& context, const Service& service, CopyClient& copies)
      : context_(context),
        world_(context.world),
        service_(service),
        copies_(copies) {}

  void MakeResident() { MakeSlicesResident(DrawSlices()); }
  // Drops a Residency, at times right after starting a kernel under it.
  void EndResidency();
  void Spill() { SpillSlices(DrawSlices()); }
  void Discard();

  // From now on the client drops each Residency as soon as it is granted.
  void StopKeeping();
  // From now on no reply leads to another request.
  void StopFollowingUp() { follows_up_ = false; }

 private:
  struct Slice {
    Buffer* buffer;
    size_t offset;
    size_t bytes;
    bool written = false;

    ByteModel::Range range() const { return {buffer->number, offset, bytes}; }
    Bytes memory() const { return buffer->memory.subspan(offset, bytes); }
    DeviceRef<std::byte> handle() const {
      return DeviceRef<std::byte>(buffer->view.Slice(offset, bytes, 1));
    }
  };

  struct Held {
    Residency residency;
    std::vector<Slice> slices;
  };

  // A lost write shows only if the same pages are spilled, brought back,
  // written and spilled again. So each of those steps often leads to the next.
  void MaybeFollowWith(std::function<void()> step);
  void MakeSlicesResident(std::vector<Slice> slices);
  void End(std::list<Held>::iterator held);
  void SpillSlices(std::vector<Slice> slices);

  // Slices of up to three buffers.
  std::vector<Slice> DrawSlices();
  // Removes the slices of dropped buffers. The rest count as used until
  // EndUses.
  void BeginUses(std::vector<Slice>& slices, RequestInfo& request);
  void EndUses(const std::vector<Slice>& slices);
  void OnResident(Held held, size_t marker);
  void RunKernel(const Held& held);
  // Does nothing while a kernel whose RecordUse failed is running.
  void Drop(std::list<Held>::iterator held);

  RunContext& context_;
  World& world_;
  const Service& service_;
  CopyClient& copies_;
  std::list<Held> held_;
  bool keeps_ = true;
  bool follows_up_ = true;
  std::vector<std::function<void()>> next_steps_;
  World::Timer timer_{
      world_, Role::kApplication, [this] {
        for (const auto& step : std::exchange(next_steps_, {})) {
          if (keeps_ && follows_up_) step();
        }
      }};
};

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_SPILL_CLIENT_H_
