#include "checkpoint/find_checkpoint.h"

#include <algorithm>
#include <fstream>
#include <iterator>
#include <system_error>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/descriptors.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

namespace fs = std::filesystem;

// The sorted names in `folder`, without hidden ones such as macOS's "._*".
absl::StatusOr<std::vector<std::string>> ListFolder(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::string name = entry->path().filename();
    if (!name.starts_with('.')) names.push_back(std::move(name));
  }
  if (error) return FileError(error.value(), folder.string());
  std::ranges::sort(names);
  return names;
}

// `names` must not be empty.
absl::StatusOr<fs::path> OnlyCheckpoint(const fs::path& folder,
                                        std::vector<std::string> names) {
  constexpr size_t kMostNamesShown = 4;
  if (names.size() == 1) return folder / names.front();
  const size_t count = names.size();
  if (count > kMostNamesShown) {
    names.resize(kMostNamesShown);
    names.emplace_back("...");
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("%s has %d checkpoints (%s), so name one of them",
                      folder.string(), count, absl::StrJoin(names, ", ")));
}

// Hugging Face's cache keeps each revision of a model in snapshots/COMMIT, and
// the main branch's commit in refs/main.
absl::StatusOr<fs::path> FindSnapshot(const fs::path& model) {
  const fs::path snapshots = model / "snapshots";
  BERTH_ASSIGN_OR_RETURN(const auto commits, ListFolder(snapshots));
  if (commits.empty())
    return absl::NotFoundError(absl::StrCat(snapshots.string(), " is empty"));
  std::string main_commit;
  std::ifstream(model / "refs" / "main") >> main_commit;
  if (std::ranges::count(commits, main_commit) != 0)
    return snapshots / main_commit;
  return OnlyCheckpoint(snapshots, commits);
}

// The names that end in `suffix`. Only the first of each numbered set is kept.
std::vector<std::string> NamesEndingIn(const std::vector<std::string>& names,
                                       absl::string_view suffix) {
  std::vector<std::string> found;
  std::optional<PartName> last;
  for (const std::string& name : names) {
    if (!absl::EndsWithIgnoreCase(name, suffix)) continue;
    const std::optional<PartName> part = PartName::Parse(name);
    if (!part || !last || part->PathOf(1) != last->PathOf(1))
      found.push_back(name);
    last = part;
  }
  return found;
}

absl::StatusOr<fs::path> FindInFolder(const fs::path& folder) {
  BERTH_ASSIGN_OR_RETURN(const auto names, ListFolder(folder));
  // The names that the transformers library looks for, in its order.
  for (const char* usual :
       {"model.safetensors", "model.safetensors.index.json"}) {
    if (std::ranges::count(names, usual) != 0) return folder / usual;
  }
  for (const char* suffix :
       {".safetensors.index.json", ".safetensors", ".gguf"}) {
    const std::vector<std::string> found = NamesEndingIn(names, suffix);
    if (found.empty()) continue;
    const std::optional<PartName> part = PartName::Parse(found.front());
    if (part && part->count > 1 && part->extension == ".safetensors") {
      return absl::NotFoundError(
          absl::StrFormat("%s has %s, which is one of %d shards, but not the "
                          ".safetensors.index.json that lists them",
                          folder.string(), found.front(), part->count));
    }
    return OnlyCheckpoint(folder, found);
  }
  // Reading such a file gives an error that says what format it has.
  for (const char* suffix : {"model.bin", ".bin", ".pt", ".pth", ".ckpt"}) {
    const std::vector<std::string> found = NamesEndingIn(names, suffix);
    if (!found.empty()) return folder / found.front();
  }
  return absl::NotFoundError(absl::StrCat(
      folder.string(),
      " has no .safetensors, .safetensors.index.json or .gguf file"));
}

}  // namespace

absl::StatusOr<fs::path> FindCheckpointFile(const fs::path& path) {
  // Opening the file reports any error.
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return path;
  absl::StatusOr<fs::path> found = FindInFolder(path);
  if (!absl::IsNotFound(found.status()) ||
      !fs::is_directory(path / "snapshots", ignored)) {
    return found;
  }
  BERTH_ASSIGN_OR_RETURN(const fs::path snapshot, FindSnapshot(path));
  return FindInFolder(snapshot);
}

std::optional<PartName> PartName::Parse(const fs::path& path) {
  constexpr size_t kNumbersLength = sizeof("-00002-of-00005") - 1;
  const std::string stem = fs::path(path).replace_extension();
  if (stem.size() < kNumbersLength) return std::nullopt;
  const size_t numbers = stem.size() - kNumbersLength;
  PartName name{.prefix = stem.substr(0, numbers),
                .extension = path.extension()};
  if (!absl::SimpleAtoi(stem.substr(numbers + 1, 5), &name.number) ||
      !absl::SimpleAtoi(stem.substr(stem.size() - 5), &name.count) ||
      name.number < 1 || name.number > name.count ||
      name.PathOf(name.number) != path.native()) {
    return std::nullopt;
  }
  return name;
}

std::string PartName::PathOf(int part) const {
  return absl::StrFormat("%s-%05d-of-%05d%s", prefix, part, count, extension);
}

}  // namespace berth::internal
