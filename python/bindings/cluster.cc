// The cluster client, and nodes.

#include "berth/cluster.h"

#include <nanobind/stl/variant.h>

#include <filesystem>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "bindings/buffer.h"
#include "bindings/future.h"
#include "bindings/module.h"
#include "bindings/options.h"
#include "bindings/policy.h"
#include "bindings/record.h"

namespace berth::python {
namespace {

using RemoteBytes = RemoteRef<std::byte>;

// A folder that `berth certs` wrote, or the files.
Credentials ToCredentials(nb::handle credentials) {
  if (std::filesystem::path folder; nb::try_cast(credentials, folder))
    return Credentials::In(folder);
  std::vector<std::filesystem::path> files;
  if (!nb::try_cast(credentials, files) || files.size() < 3 || files.size() > 4)
    RaiseWrongType(
        "credentials",
        "a folder, or the paths (authority, certificate, key[, revocations])",
        credentials);
  files.resize(4);
  return {files[0], files[1], files[2], files[3]};
}

class PyCluster {
 public:
  PyCluster(nb::handle addresses, nb::handle credentials, nb::kwargs keywords)
      : cluster_(
            Connect(addresses, credentials, Keywords(std::move(keywords)))) {}

  const Cluster& get() const { return *cluster_; }

  void Shutdown() {
    if (in_policy)
      RaiseStatus(
          absl::FailedPreconditionError("a policy cannot shut a cluster down"));
    WithoutGil([this] { cluster_->Shutdown(); });
    callbacks_.Clear();
    ReleasePending();
  }

  void Traverse(GcVisitor& visit) const { callbacks_.Traverse(visit); }

 private:
  Cluster Connect(nb::handle addresses, nb::handle credentials,
                  Keywords keywords) {
    ClusterOptions options{.credentials = ToCredentials(credentials)};
    if (std::string list; nb::try_cast(addresses, list)) {
      options.addresses = absl::StrSplit(list, ',');
    } else if (!nb::try_cast(addresses, options.addresses)) {
      RaiseWrongType("addresses",
                     "a string, or a list of strings, of the form HOST:PORT",
                     addresses);
    }
    if (const nb::handle policy = keywords.Find("policy"))
      callbacks_.Add(ReadPolicy(policy, options.policy, options.custom_policy));
    if (const nb::handle function = keywords.Find("on_drain")) {
      options.on_drain =
          [callback = callbacks_.Add(Callback::Of("on_drain", function))](
              const DrainNotice& notice) {
            callback->RunAndReport(
                [&](nb::handle call) { call(DrainNotice(notice)); });
          };
    }
    keywords.Read("policy_seed", options.policy_seed);
    keywords.Read("node_timeout", options.node_timeout);
    keywords.Read("max_queued_requests", options.max_queued_requests);
    keywords.Read("max_waiting_requests", options.max_waiting_requests);
    keywords.CheckAllRead();
    return CallBlocking([&] { return Cluster::Connect(options); });
  }

  Callbacks callbacks_;
  BlockingHandle<Cluster> cluster_;
};

using ClusterRef = nb::pointer_and_handle<PyCluster>;

struct PyRemoteBuffer : PyArray {
  PyRemoteBuffer(nb::handle client, const RemoteBytes& remote,
                 const Layout& layout)
      : PyArray{{.place = Array::Place::kRemote,
                 .bytes = Bytes(internal::Access::BytesOf(remote)),
                 .type = layout.type,
                 .shape = layout.shape,
                 .nbytes = layout.bytes}},
        cluster(nb::borrow(client)) {}
  PyRemoteBuffer(const PyRemoteBuffer& whole, Array part)
      : PyArray{std::move(part)}, cluster(whole.cluster) {}

  void Traverse(GcVisitor& visit) const { visit(cluster); }

  // Disconnecting would free the memory.
  nb::object cluster;
};

FutureOf<PyRemoteBuffer> AllocateRemote(ClusterRef cluster, nb::handle shape,
                                        nb::handle dtype, nb::kwargs keywords) {
  const AllocateKeywords options(cluster.h, std::move(keywords));
  const Layout layout(shape, dtype);
  return ToPython(
      WithoutGil([&] {
        return cluster.p->get().Allocate<std::byte>(layout.bytes, *options);
      }),
      cluster.h, [client = cluster.h, layout](const RemoteBytes& remote) {
        return PyRemoteBuffer(client, remote, layout);
      });
}

FutureOf<std::vector<PyRemoteBuffer>> AllocateRemoteGroup(
    ClusterRef cluster, const nb::iterable& shapes, nb::handle dtype,
    std::string_view spread, std::string_view locality, nb::kwargs keywords) {
  const AllocateKeywords options(cluster.h, std::move(keywords));
  const Spread how = ToSpread(spread);
  const auto where =
      ToChoice<Locality>("locality", locality, {"any_nodes", "one_node"});
  std::vector<Layout> layouts;
  std::vector<size_t> bytes;
  for (const nb::handle shape : ListOfSizes(shapes))
    bytes.push_back(layouts.emplace_back(shape, dtype).bytes);
  return ToPython(WithoutGil([&] {
                    return cluster.p->get().AllocateGroup<std::byte>(
                        bytes, how, where, *options);
                  }),
                  cluster.h,
                  [client = cluster.h, layouts = std::move(layouts)](
                      const std::vector<RemoteBytes>& members) {
                    std::vector<PyRemoteBuffer> buffers;
                    buffers.reserve(members.size());
                    for (size_t i = 0; i < members.size(); ++i)
                      buffers.emplace_back(client, members[i], layouts[i]);
                    return buffers;
                  });
}

FutureOf<PyRemoteBuffer> MigrateRemote(ClusterRef cluster,
                                       const PyRemoteBuffer& buffer,
                                       nb::kwargs keywords) {
  const AllocateKeywords options(cluster.h, std::move(keywords));
  const Layout layout(ToTuple(buffer.array.shape),
                      nb::str(buffer.array.type->name));
  return ToPython(WithoutGil([&] {
                    return cluster.p->get().Migrate(
                        RemoteBytes(ViewOf(buffer.array.bytes)), *options);
                  }),
                  cluster.h,
                  [client = cluster.h, layout](const RemoteBytes& remote) {
                    return PyRemoteBuffer(client, remote, layout);
                  });
}

// A node's address, or a device's number.
using DrainTarget = std::variant<std::string, int>;

FutureOfNone DrainRemote(ClusterRef cluster, const DrainTarget& target,
                         std::optional<double> timeout) {
  const absl::Duration limit = ToTimeout("timeout", timeout);
  const auto drain = [&](const auto& named) {
    return cluster.p->get().Drain(named, limit);
  };
  return ToPython(WithoutGil([&] { return std::visit(drain, target); }),
                  cluster.h);
}

FutureOfNone ResumeRemote(ClusterRef cluster, const DrainTarget& target) {
  const auto resume = [&](const auto& named) {
    return cluster.p->get().Resume(named);
  };
  return ToPython(WithoutGil([&] { return std::visit(resume, target); }),
                  cluster.h);
}

FutureOfNone CopyRemote(ClusterRef cluster, const ArrayArgument& destination,
                        const ArrayArgument& source,
                        const PriorityArgument& priority,
                        std::optional<double> deadline, double wait_for_room) {
  ReleasePending();
  const ArrayOf to("the destination", destination, ArrayOf::Copier::kCluster);
  const ArrayOf from("the source", source, ArrayOf::Copier::kCluster);
  CheckContiguous("the destination", *to);
  CheckContiguous("the source", *from);
  CheckTypesAndShapes(*to, *from);
  const CopyOptions options = ToCopyOptions(priority, deadline, wait_for_room);
  // Every overload of Cluster::Copy does the same with the bytes.
  return ToPython(WithoutGil([&] {
                    return cluster.p->get().Copy(
                        RemoteBytes(ViewOf(to->bytes)),
                        RemoteBytes(ViewOf(from->bytes)), options);
                  }),
                  cluster.h);
}

void BindClient(nb::module_& module) {
  nb::class_<PyRemoteBuffer, PyArray> buffer(
      module, "RemoteBuffer", GcSlots<PyRemoteBuffer>(),
      "A row-major array in the device memory of a cluster's node.");
  BindViews<PyRemoteBuffer>(buffer);
  buffer
      .def_prop_ro(
          "device",
          [](const PyRemoteBuffer& self) { return self.array.bytes.device(); },
          "The client's number for the device.")
      // Without this, NumPy would make an array of the buffer's rows as
      // objects.
      .def(
          "__array__",
          [](const PyRemoteBuffer& /*self*/, const nb::args& /*dtype*/,
             const nb::kwargs& /*copy*/) {
            RaiseNamed(
                "ExportError",
                "the buffer is on another machine: read it with Cluster.copy");
          },
          nb::sig("def __array__(self, *dtype: object, **copy: object) -> "
                  "typing.NoReturn"))
      .def("__repr__", [](const PyRemoteBuffer& self) {
        return absl::StrFormat("<berth.RemoteBuffer %s on device %d>",
                               self.array.Describe(),
                               self.array.bytes.device());
      });
  BindRecord<RemoteDevice>(module, "RemoteDevice",
                           "A node's device. The figures count all clients.")
      .def_ro("index", &RemoteDevice::index,
              "The client's number for the device.")
      .def_ro("properties", &RemoteDevice::properties)
      .def_ro("load", &RemoteDevice::load)
      .def_ro("memory", &RemoteDevice::memory);
  BindRecord<Holder>(
      module, "Holder",
      "One client's buffers on one device, for one tenant and label.")
      .def_ro("device", &Holder::device)
      .def_ro("client", &Holder::client)
      .def_prop_ro("tenant",
                   [](const Holder& self) { return ToText(self.tenant); })
      .def_prop_ro("label",
                   [](const Holder& self) { return ToText(self.label); })
      .def_ro("bytes", &Holder::bytes)
      .def_ro("buffers", &Holder::buffers);
  BindRecord<DrainNotice>(
      module, "DrainNotice",
      "Asks the client to move its buffers off some devices of a node.")
      .def_ro("address", &DrainNotice::address)
      .def_ro("devices", &DrainNotice::devices);
  BindRecord<NodeStats>(module, "NodeStats", "What one node reports.")
      .def_ro("address", &NodeStats::address)
      .def_prop_ro(
          "error",
          [](const NodeStats& self) { return ErrorOrNone(self.status); },
          "Why the node gave no statistics, or None.")
      .def_ro("clients", &NodeStats::clients)
      .def_ro("devices", &NodeStats::devices)
      .def_ro("holders", &NodeStats::holders,
              "The largest 1,024. A client sees only its tenant's.");

  const auto by_address =
      [](Future<void> (Cluster::*request)(const std::string&) const) {
        return [request](ClusterRef self, const std::string& address) {
          return ToPython(
              WithoutGil([&] { return (self.p->get().*request)(address); }),
              self.h);
        };
      };
  nb::class_<PyCluster>(module, "Cluster", GcSlots<PyCluster>(),
                        nb::is_weak_referenceable(),
                        "A client that allocates and copies memory on the "
                        "devices of several machines.")
      .def(
          "__init__",
          [](ClusterRef self, nb::handle addresses, nb::handle credentials,
             nb::kwargs keywords) {
            new (self.p) PyCluster(addresses, credentials, std::move(keywords));
            CloseAtExit(self.h, "shutdown");
          },
          "addresses"_a, "credentials"_a, "options"_a,
          nb::sig("def __init__(self, addresses: str | "
                  "collections.abc.Sequence[str], credentials: "
                  "berth.typing.Credentials, **options: "
                  "typing.Unpack[berth.typing.ClusterOptions]) -> None"),
          "Connects, and blocks until every node has answered or failed.")
      .def("allocate", AllocateRemote, "shape"_a, "dtype"_a = "uint8",
           "options"_a,
           AllocateSignature("allocate", kShapeAndDType, "RemoteBuffer"),
           "As Service.allocate, but the memory is always zeroed.")
      .def("allocate_group", AllocateRemoteGroup, "shapes"_a,
           "dtype"_a = "uint8", nb::kw_only(), "spread"_a,
           "locality"_a = "any_nodes", "options"_a,
           AllocateSignature(
               "allocate_group",
               absl::StrCat(kGroupArguments,
                            ", locality: berth.typing.Locality = 'any_nodes'"),
               "list[RemoteBuffer]"),
           "Allocates a buffer for each of `shapes`: all of them or none.")
      .def("copy", CopyRemote, "destination"_a, "source"_a, nb::kw_only(),
           "priority"_a = "normal", "deadline"_a = nb::none(),
           "wait_for_room"_a = 0.0,
           "As Service.copy, between a RemoteBuffer and another one or a "
           "contiguous host array.")
      .def(
          "stats",
          [](ClusterRef self, std::optional<double> timeout) {
            const absl::Duration limit = ToTimeout("timeout", timeout);
            return ToPython(
                WithoutGil([&] { return self.p->get().Stats(limit); }), self.h);
          },
          "timeout"_a = nb::none(),
          "Each node's statistics, in the order in which the nodes were added.")
      .def("migrate", MigrateRemote, "buffer"_a, "options"_a,
           AllocateSignature("migrate", "buffer: RemoteBuffer", "RemoteBuffer"),
           "Copies `buffer` to a new buffer on another device, of any node.")
      .def("drain", DrainRemote, "target"_a, "timeout"_a = nb::none(),
           "As Service.drain, for a node's address or a device's number. Needs "
           "an operator's certificate.")
      .def("resume", ResumeRemote, "target"_a,
           "Lets a drained node or device take allocations again.")
      .def("join", by_address(&Cluster::Join), "address"_a,
           "Connects to another node.")
      .def("leave", by_address(&Cluster::Leave), "address"_a,
           "Stops using a node, which frees this client's buffers there.")
      .def("shutdown", &PyCluster::Shutdown,
           "Finishes the requests and disconnects, which frees every buffer.")
      .def(
          "__enter__", [](nb::handle self) { return self; },
          nb::sig("def __enter__(self) -> typing.Self"))
      .def(
          "__exit__",
          [](PyCluster& self, const nb::args& /*exception*/) {
            self.Shutdown();
          },
          nb::sig("def __exit__(self, *exception: object) -> None"));
}

class PyClusterNode {
 public:
  PyClusterNode(const std::string& devices, nb::handle credentials,
                const std::string& address, double lease, nb::kwargs options)
      : node_([&] {
          Keywords keywords(std::move(options));
          NodeOptions read{ReadServiceOptions(keywords, callbacks_), address,
                           ToCredentials(credentials),
                           ToDuration("lease", lease)};
          keywords.CheckAllRead();
          read.service.devices = devices;
          return CallBlocking([&] { return ClusterNode::Start(read); });
        }()) {}

  const ClusterNode& get() const { return *node_; }

  void Shutdown() {
    WithoutGil([this] { node_->Shutdown(); });
    callbacks_.Clear();
  }

  void Traverse(GcVisitor& visit) const { callbacks_.Traverse(visit); }

 private:
  Callbacks callbacks_;
  BlockingHandle<ClusterNode> node_;
};

void BindNode(nb::module_& module) {
  using NodeRef = nb::pointer_and_handle<PyClusterNode>;
  nb::class_<PyClusterNode>(module, "ClusterNode", GcSlots<PyClusterNode>(),
                            nb::is_weak_referenceable(),
                            "Offers this machine's devices to Cluster clients, "
                            "as `berth serve` does.")
      .def(
          "__init__",
          [](NodeRef self, const std::string& devices, nb::handle credentials,
             const std::string& address, double lease, nb::kwargs keywords) {
            new (self.p) PyClusterNode(devices, credentials, address, lease,
                                       std::move(keywords));
            CloseAtExit(self.h, "shutdown");
          },
          "devices"_a, "credentials"_a, nb::kw_only(),
          "address"_a = NodeOptions().address,
          "lease"_a = absl::ToDoubleSeconds(NodeOptions().lease), "options"_a,
          nb::sig("def __init__(self, devices: str, credentials: "
                  "berth.typing.Credentials, *, address: str = ..., "
                  "lease: float = ..., **options: "
                  "typing.Unpack[berth.typing.ServiceOptions]) -> None"),
          "Starts a service and listens, by default on 127.0.0.1:7411. Port 0 "
          "picks a free port.")
      .def_prop_ro(
          "address",
          [](const PyClusterNode& self) { return self.get().address(); },
          "The HOST:PORT that the node listens on.")
      .def_prop_ro(
          "service",
          [](NodeRef self) {
            return PyService(self.p->get().service(), self.h);
          },
          nb::rv_policy::move,
          "The node's own service, for using or draining its devices.")
      .def("shutdown", &PyClusterNode::Shutdown,
           "Disconnects the clients, and frees their buffers.")
      .def(
          "__enter__", [](nb::handle self) { return self; },
          nb::sig("def __enter__(self) -> typing.Self"))
      .def(
          "__exit__",
          [](PyClusterNode& self, const nb::args& /*exception*/) {
            self.Shutdown();
          },
          nb::sig("def __exit__(self, *exception: object) -> None"));
  module.def(
      "make_credentials",
      [](const std::filesystem::path& folder, double lifetime) {
        const absl::Duration valid_for = ToDuration("lifetime", lifetime);
        CallBlocking([&] { return MakeCredentials(folder, valid_for); });
        return folder;
      },
      "folder"_a, "lifetime"_a = 365 * 24 * 3600.0,
      "Writes a new cluster's certificates to `folder`, as `berth certs` does, "
      "and returns the folder.");
}

}  // namespace

void BindCluster(nb::module_& module) {
  BindClient(module);
  BindNode(module);
}

}  // namespace berth::python
