#include "cluster/identity/revocation_watcher.h"

#include <sys/stat.h>

#include "cluster/identity/certificates.h"
#include "core/status_macros.h"

namespace berth::cluster {
namespace {

int FailOnlyIfRevoked(int /*ok*/, X509_STORE_CTX* check) {
  return X509_STORE_CTX_get_error(check) != X509_V_ERR_CERT_REVOKED;
}

}  // namespace

absl::Status RevocationWatcher::Refresh() {
  struct stat file = {};
  if (path_.empty() || stat(path_.c_str(), &file) != 0) return absl::OkStatus();
  const Stamp stamp = {file.st_ino, file.st_size, file.st_ctim.tv_sec,
                       file.st_ctim.tv_nsec};
  if (stamp == stamp_) return absl::OkStatus();
  absl::StatusOr<std::vector<OwnedCrl>> lists = ReadRevocationLists(path_);
  // With no descriptor left, the same file must be tried again.
  if (absl::IsResourceExhausted(lists.status())) return absl::OkStatus();
  stamp_ = stamp;
  BERTH_ASSIGN_OR_RETURN(lists_, std::move(lists));
  ++version_;
  return absl::OkStatus();
}

bool RevocationWatcher::Revokes(const SSL* connection) const {
  STACK_OF(X509)* const chain = SSL_get0_verified_chain(connection);
  const Owned<X509_STORE, X509_STORE_free> store(X509_STORE_new());
  const Owned<X509_STORE_CTX, X509_STORE_CTX_free> check(X509_STORE_CTX_new());
  BERTH_CHECK(chain != nullptr && store != nullptr && check != nullptr);
  X509_STORE_add_cert(store.get(),
                      sk_X509_value(chain, sk_X509_num(chain) - 1));
  for (const OwnedCrl& list : lists_)
    X509_STORE_add_crl(store.get(), list.get());
  X509_STORE_set_flags(store.get(), X509_V_FLAG_CRL_CHECK |
                                        X509_V_FLAG_CRL_CHECK_ALL |
                                        X509_V_FLAG_NO_CHECK_TIME);
  X509_STORE_set_verify_cb(store.get(), FailOnlyIfRevoked);
  X509_STORE_CTX_init(check.get(), store.get(), sk_X509_value(chain, 0), chain);
  X509_verify_cert(check.get());
  ERR_clear_error();
  return X509_STORE_CTX_get_error(check.get()) == X509_V_ERR_CERT_REVOKED;
}

}  // namespace berth::cluster
