// OpenSSL's objects and errors, in C++.

#ifndef BERTH_CLUSTER_TRANSPORT_OPENSSL_H_
#define BERTH_CLUSTER_TRANSPORT_OPENSSL_H_

#include <openssl/err.h>

#include <memory>
#include <string>

namespace berth::cluster {

template <auto kFree>
struct FreeWith {
  void operator()(auto* object) const { kFree(object); }
};

template <typename T, auto kFree>
using Owned = std::unique_ptr<T, FreeWith<kFree>>;

// The first cause in this thread's queue of errors, which is then emptied.
inline std::string TakeOpenSslError() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "OpenSSL gave no reason";
}

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_TRANSPORT_OPENSSL_H_
