#include "bindings/options.h"

#include <deque>
#include <string>
#include <utility>

#include "bindings/array.h"
#include "bindings/buffer.h"
#include "bindings/policy.h"
#include "bindings/service.h"

namespace berth::python {
namespace {

DeviceSet ToDeviceSet(nb::handle devices, nb::handle owner) {
  if (!nb::isinstance<nb::iterable>(devices))
    return {ToDeviceIndex("devices", devices, owner)};
  DeviceSet set = DeviceSet::None();
  for (const nb::handle device : devices)
    set.Add(ToDeviceIndex("each of `devices`", device, owner));
  return set;
}

Near ToNear(nb::handle buffer, nb::handle owner) {
  if (!nb::isinstance<PyArray>(buffer))
    RaiseWrongType("near", "a buffer", buffer);
  const auto& near = nb::cast<const PyArray&>(buffer);
  const bool is_own =
      nb::isinstance<PyBuffer>(buffer)
          ? IsSameService(owner, nb::cast<const PyBuffer&>(buffer).service)
          : near.array.place == Array::Place::kRemote &&
                !ServiceRef::check_(owner);
  if (!is_own) RaiseInvalid("near: the buffer belongs to another service");
  return near.array.bytes;
}

ComputeCapability ToComputeCapability(nb::handle version) {
  std::pair<int, int> numbers;
  if (!nb::try_cast(version, numbers))
    RaiseWrongType("min_compute_capability", "a pair such as (8, 0)", version);
  return {numbers.first, numbers.second};
}

AllocationKind ReadKind(Keywords& keywords) {
  bool spillable = false;
  keywords.Read("spillable", spillable);
  std::string_view kind = spillable ? "spillable" : "pooled";
  keywords.Read("kind", kind);
  if (spillable && kind != "spillable")
    RaiseInvalid("spillable=True contradicts kind=\"%s\"", std::string{kind});
  return ToChoice<AllocationKind>(
      "kind", kind, {"pooled", "shareable", "dedicated", "spillable"});
}

void ReadQuotas(nb::handle quotas, Options& options) {
  if (!nb::hasattr(quotas, "items"))
    RaiseWrongType("tenant_quotas", "a mapping from tenants to sizes", quotas);
  for (const nb::handle entry : quotas.attr("items")()) {
    std::string tenant;
    if (!nb::try_cast(entry[0], tenant))
      RaiseWrongType("a tenant", "a string", nb::object(entry[0]));
    options.tenant_quotas[tenant] = ToSize("a quota", nb::object(entry[1]));
  }
}

}  // namespace

Options ReadServiceOptions(Keywords& keywords, Callbacks& callbacks) {
  Options options;
  if (const nb::handle policy = keywords.Find("policy"))
    callbacks.Add(ReadPolicy(policy, options.policy, options.custom_policy));
  keywords.Read("policy_seed", options.policy_seed);
  if (const nb::handle quotas = keywords.Find("tenant_quotas"))
    ReadQuotas(quotas, options);
  if (const nb::handle function = keywords.Find("on_pressure")) {
    options.on_pressure =
        [callback = callbacks.Add(Callback::Of("on_pressure", function))](
            const Pressure& pressure) {
          callback->RunAndReport(
              [&](nb::handle call) { call(Pressure(pressure)); });
        };
  }
  keywords.ReadSize("headroom_bytes", options.headroom_bytes);
  keywords.ReadSize("max_pinned_bytes", options.max_pinned_bytes);
  keywords.ReadSize("max_spilled_bytes", options.max_spilled_bytes);
  keywords.ReadSize("max_queued_bytes", options.max_queued_bytes);
  keywords.Read("max_queued_requests", options.max_queued_requests);
  keywords.Read("max_waiting_requests", options.max_waiting_requests);
  keywords.Read("copy_kernel", options.copy_kernel);
  keywords.Read("staging_threads", options.staging_threads);
  keywords.ReadSize("prefill_device_bytes", options.prefill_device_bytes);
  keywords.ReadSize("prefill_pinned_bytes", options.prefill_pinned_bytes);
  keywords.Read("stall_timeout", options.stall_timeout);
  return options;
}

AllocateKeywords::AllocateKeywords(nb::handle owner, nb::kwargs keywords)
    : keywords_(std::move(keywords)) {
  keywords_.Read("wait", options_.wait);
  keywords_.Read("zeroed", options_.zeroed);
  options_.kind = ReadKind(keywords_);
  keywords_.Read("tenant", options_.tenant);
  keywords_.Read("label", options_.label);
  keywords_.Read("priority", options_.priority);
  if (const nb::handle devices = keywords_.Find("devices"))
    options_.devices = ToDeviceSet(devices, owner);
  if (const nb::handle buffer = keywords_.Find("near"))
    options_.near = ToNear(buffer, owner);
  // Any 64 bits make a key, and hash() gives negative numbers.
  if (const nb::handle key = keywords_.Find("affinity_key")) {
    if (PyIndex_Check(key.ptr()) == 0)
      RaiseWrongType("affinity_key", "an integer", key);
    options_.affinity_key = PyLong_AsUnsignedLongLongMask(key.ptr());
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
  }
  if (const nb::handle version = keywords_.Find("min_compute_capability"))
    options_.min_compute_capability = ToComputeCapability(version);
  keywords_.ReadSize("min_free_bytes", options_.min_free_bytes);
  keywords_.ReadSize("alignment", options_.alignment);
  keywords_.Read("wait_for_room", options_.wait_for_room);
  keywords_.CheckAllRead();
}

nb::sig AllocateSignature(const char* method, const std::string& arguments,
                          const char* result) {
  static auto* const texts = new std::deque<std::string>();
  return nb::sig(
      texts
          ->emplace_back(absl::StrFormat(
              "def %s(self, %s%s**options: "
              "typing.Unpack[berth.typing.AllocateOptions]) -> Future[%s]",
              method, arguments, arguments.empty() ? "" : ", ", result))
          .c_str());
}

Spread ToSpread(std::string_view spread) {
  return ToChoice<Spread>("spread", spread,
                          {"one_device", "distinct_gpus", "linked_gpus"});
}

CopyOptions ToCopyOptions(const PriorityArgument& priority,
                          std::optional<double> deadline,
                          double wait_for_room) {
  std::string_view name;
  if (!nb::try_cast(priority, name))
    RaiseWrongType("a copy's priority", "\"normal\" or \"urgent\"", priority);
  return {
      .priority = ToChoice<Priority>("priority", name, {"normal", "urgent"}),
      .deadline = ToDeadline(deadline),
      .wait_for_room = ToDuration("wait_for_room", wait_for_room)};
}

}  // namespace berth::python
