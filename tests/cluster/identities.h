#ifndef BERTH_TESTS_CLUSTER_IDENTITIES_H_
#define BERTH_TESTS_CLUSTER_IDENTITIES_H_

#include <filesystem>
#include <string>
#include <vector>

#include "cluster/identity/authority.h"
#include "cluster/rig.h"

namespace berth::test {

// A fixture whose nodes and clients each have a certificate of their own.
class IdentitiesTest : public ClusterTest {
 protected:
  using Role = cluster::Applicant::Role;

  IdentitiesTest() { EXPECT_OK(cluster::MakeAuthority(Path("ca"), 2 * kDay)); }

  std::string Path(const std::string& name) const {
    return authority_.folder() + "/" + name;
  }

  // Issues a certificate into the folder `name`, which is also a client's name.
  Credentials Issue(Role role, const std::string& name,
                    const std::string& host = "127.0.0.1",
                    const std::string& issuer = "ca") const {
    EXPECT_OK(cluster::Issue(Path(issuer),
                             {role, {role == Role::kNode ? host : name}},
                             Path(name), kDay));
    return Credentials::In(Path(name));
  }
  Cluster ConnectAs(Role role, const std::string& name) const {
    return Connect({.credentials = Issue(role, name)});
  }
  // Starts a node with a new certificate, in the folder `name`.
  void AddNamedNode(const std::string& name, const std::string& devices,
                    NodeOptions options = {}) {
    options.credentials = Issue(Role::kNode, name);
    AddNode(devices, options);
  }
  // Gives the folder `name` the revocation list of the folder `from`.
  void Distribute(const std::string& name,
                  const std::string& from = "ca") const {
    std::filesystem::copy_file(Path(from + "/crl.pem"),
                               Path(name + "/crl.new"));
    std::filesystem::rename(Path(name + "/crl.new"), Path(name + "/crl.pem"));
  }

  static constexpr absl::Duration kDay = absl::Hours(24);
};

}  // namespace berth::test

#endif  // BERTH_TESTS_CLUSTER_IDENTITIES_H_
