// Smart pointers and error text for OpenSSL.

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

// Returns the oldest error in this thread's OpenSSL error queue, and clears it.
inline std::string TakeOpenSslError() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "OpenSSL gave no reason";
}

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_TRANSPORT_OPENSSL_H_
