#include "cluster/identity/revocation_watcher.h"

#include <sys/stat.h>

#include <algorithm>

#include "cluster/identity/certificates.h"

namespace berth::cluster {
namespace {

// An authority that is given a new key can keep its name and reuse serial
// numbers, so the dates must match too.
bool HasEveryEntryOf(X509_CRL* list, X509_CRL* other) {
  const bool same_issuer = X509_CRL_cmp(list, other) == 0;
  const STACK_OF(X509_REVOKED)* const entries = X509_CRL_get_REVOKED(other);
  for (int i = 0; i < sk_X509_REVOKED_num(entries); ++i) {
    const X509_REVOKED* const entry = sk_X509_REVOKED_value(entries, i);
    X509_REVOKED* found = nullptr;
    if (!same_issuer ||
        X509_CRL_get0_by_serial(list, &found,
                                X509_REVOKED_get0_serialNumber(entry)) == 0 ||
        ASN1_TIME_compare(X509_REVOKED_get0_revocationDate(found),
                          X509_REVOKED_get0_revocationDate(entry)) != 0)
      return false;
  }
  return true;
}

// For the same reason, the issuer's key must have signed the list.
bool IsRevokedBy(X509_CRL* list, X509* certificate, X509* issuer) {
  if (X509_CRL_get0_by_cert(list, nullptr, certificate) != 1) return false;
  ERR_set_mark();
  const bool is_signed = X509_CRL_verify(list, X509_get0_pubkey(issuer)) == 1;
  ERR_pop_to_mark();
  return is_signed;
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
  if (!lists.ok()) return lists.status();
  for (OwnedCrl& list : std::exchange(lists_, *std::move(lists)))
    earlier_.push_back(std::move(list));
  std::erase_if(earlier_, [this](const OwnedCrl& earlier) {
    return std::ranges::any_of(lists_, [&](const OwnedCrl& list) {
      return HasEveryEntryOf(list.get(), earlier.get());
    });
  });
  ++version_;
  return absl::OkStatus();
}

bool RevocationWatcher::lacks_earlier_entries() const {
  return std::ranges::any_of(earlier_, [this](const OwnedCrl& earlier) {
    return std::ranges::any_of(lists_, [&](const OwnedCrl& list) {
      return X509_CRL_cmp(list.get(), earlier.get()) == 0;
    });
  });
}

bool RevocationWatcher::Revokes(const STACK_OF(X509) * chain) const {
  const int count = sk_X509_num(chain);
  for (int i = 0; i < count; ++i) {
    X509* const issuer = sk_X509_value(chain, std::min(i + 1, count - 1));
    const auto names_it = [&](const OwnedCrl& list) {
      return IsRevokedBy(list.get(), sk_X509_value(chain, i), issuer);
    };
    if (std::ranges::any_of(lists_, names_it) ||
        std::ranges::any_of(earlier_, names_it))
      return true;
  }
  return false;
}

}  // namespace berth::cluster
