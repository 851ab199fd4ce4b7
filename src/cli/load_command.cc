// `berth load`.

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <memory>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "berth/berth.h"
#include "berth/checkpoint.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/output.h"
#include "cli/results.h"
#include "cluster/identity/openssl.h"
#include "core/clock.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::cli {
namespace {

// Slices every tensor that has the flag's axis, and leaves the others whole.
Shard ShardOf(const ShardFlag& flag, const Checkpoint& checkpoint) {
  absl::flat_hash_set<absl::string_view> sliced;
  for (const TensorInfo& tensor : checkpoint.tensors()) {
    if (flag.axis >= -std::ssize(tensor.shape) &&
        flag.axis < std::ssize(tensor.shape))
      sliced.insert(tensor.name);
  }
  if (sliced.empty()) {
    PrintMessage(absl::StrCat("no tensor has axis ", flag.axis,
                              ", so --shard slices nothing"));
  }
  return {flag.rank, flag.world_size,
          [axis = flag.axis, sliced](const std::string& name) {
            return sliced.contains(name) ? std::optional(axis) : std::nullopt;
          }};
}

// Downloads `bytes` through `buffer`, a part at a time.
absl::StatusOr<std::string> Sha256Of(const Service& service,
                                     const DeviceRef<std::byte>& bytes,
                                     const HostBuf<std::byte>& buffer) {
  const cluster::Owned<EVP_MD_CTX, EVP_MD_CTX_free> hash(EVP_MD_CTX_new());
  bool ok = EVP_DigestInit(hash.get(), EVP_sha256()) == 1;
  for (size_t done = 0; ok && done < bytes.size(); done += buffer.size()) {
    const size_t count = std::min(buffer.size(), bytes.size() - done);
    BERTH_RETURN_IF_ERROR(
        service.Copy(buffer.Slice(0, count), bytes.Slice(done, count)).Get());
    ok = EVP_DigestUpdate(hash.get(), buffer.data(), count) == 1;
  }
  std::array<unsigned char, 32> digest = {};
  if (!ok || EVP_DigestFinal(hash.get(), digest.data(), nullptr) != 1)
    return absl::InternalError("SHA-256 failed: " +
                               cluster::TakeOpenSslError());
  return absl::BytesToHexString(
      {reinterpret_cast<const char*>(digest.data()), digest.size()});
}

absl::Status AddChecksums(const Service& service, LoadResult& result) {
  const HostBuf<std::byte> buffer(8 * internal::kMiB);
  BERTH_RETURN_IF_ERROR(buffer.status());
  ProgressBar bar("checksums");
  uint64_t done = 0;
  for (LoadResult::Entry& entry : result.tensors) {
    BERTH_ASSIGN_OR_RETURN(
        entry.sha256, Sha256Of(service, entry.tensor.As<std::byte>(), buffer));
    done += entry.tensor.bytes();
    if (done != 0) bar.Update(done, result.bytes);
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorMap> LoadWithProgress(const Service& service,
                                           const Checkpoint& checkpoint,
                                           const LoadCommand& command) {
  ProgressBar bar("loading");
  LoadOptions options = {.split = command.split,
                         .on_progress = [&](uint64_t loaded, uint64_t total) {
                           if (total != 0) bar.Update(loaded, total);
                         }};
  if (command.shard) options.shard = ShardOf(*command.shard, checkpoint);
  absl::StatusOr<TensorMap> model = checkpoint.Load(service, options).Get();
  if (!absl::IsResourceExhausted(model.status()) || command.split ||
      service.device_count() == 1) {
    return model;
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      model.status().message(), " (--split allows several devices)"));
}

}  // namespace

absl::Status Run(const LoadCommand& command) {
  using internal::Clock;
  // Before the devices are opened, so that a wrong path is refused at once.
  internal::Instant start = Clock::now();
  const absl::StatusOr<Checkpoint> checkpoint = Checkpoint::Open(command.path);
  if (!checkpoint.ok())
    return absl::InvalidArgumentError(checkpoint.status().message());
  const Clock::duration opening = Clock::now() - start;

  BERTH_ASSIGN_OR_RETURN(const Service service,
                         Service::Start(command.service));
  ReportFallback(service.fallback_reason());
  start = Clock::now();
  BERTH_ASSIGN_OR_RETURN(const TensorMap model,
                         LoadWithProgress(service, *checkpoint, command));
  LoadResult result = {
      .path = command.path,
      .seconds = std::chrono::duration<double>(opening + Clock::now() - start)
                     .count()};

  for (int i = 0; i < service.device_count(); ++i)
    result.devices.push_back({service.device(i).properties()});
  for (const auto& [name, tensor] : model) {
    result.tensors.push_back({name, tensor});
    result.bytes += tensor.bytes();
    result.devices[tensor.device()].bytes += tensor.bytes();
    ++result.devices[tensor.device()].tensors;
  }
  if (command.checksums) BERTH_RETURN_IF_ERROR(AddChecksums(service, result));
  return PrintResult(command.json ? ToJson(result) : ToText(result));
}

}  // namespace berth::cli
