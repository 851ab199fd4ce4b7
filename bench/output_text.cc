#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "bench/output.h"

namespace berth::bench {
namespace {

using Cells = std::array<std::string, 7>;

std::string Number(std::optional<double> value) {
  if (!value) return "-";
  return *value >= 100 ? absl::StrFormat("%.0f", *value)
                       : absl::StrFormat("%.3g", *value);
}

std::string Bound(Target target) {
  if (target.kind == Target::Kind::kNone) return "-";
  return absl::StrCat(target.kind == Target::Kind::kAtLeast ? ">= " : "<= ",
                      Number(target.bound));
}

Cells CellsOf(const Row& row) {
  return {row.name,
          absl::StrCat(Number(row.berth), " ", row.unit),
          Number(row.peer.figure),
          row.peer.name,
          Number(row.ratio()),
          Bound(row.target),
          row.verdict()};
}

std::string Align(const std::vector<Cells>& lines) {
  std::array<size_t, std::tuple_size_v<Cells>> widths = {};
  for (const Cells& cells : lines) {
    for (size_t i = 0; i < cells.size(); ++i) {
      widths[i] = std::max(widths[i], cells[i].size());
    }
  }
  std::string text;
  for (const Cells& cells : lines) {
    for (size_t i = 0; i < cells.size(); ++i) {
      text.append(cells[i]).append(widths[i] + 2 - cells[i].size(), ' ');
    }
    absl::StripTrailingAsciiWhitespace(&text);
    text += '\n';
  }
  return text;
}

}  // namespace

std::string FormatProgress(const Row& row) {
  if (!row.berth) {
    return absl::StrCat(row.name, ": ", row.verdict(), ": ", row.note);
  }
  std::string text =
      absl::StrCat(row.name, ": ", Number(row.berth), " ", row.unit);
  if (row.peer.figure) {
    absl::StrAppend(&text, "; ", row.peer.name, " ", Number(row.peer.figure));
  }
  return text;
}

std::string FormatTable(const Results& results) {
  std::string text;
  std::vector<Cells> lines = {
      {"Row", "Berth", "Peer", "", "Ratio", "Target", "Verdict"}};
  for (const Row& row : results.rows) {
    if (!row.note.empty()) {
      absl::StrAppend(&text, row.name, ": ", row.note, "\n");
    }
    lines.push_back(CellsOf(row));
  }
  absl::StrAppend(&text, "\nCPU: ", results.cpu, "\nGPU: ", results.gpu, "\n\n",
                  Align(lines));
  if (results.fake_driver) {
    text += "\n*** FAKE DRIVER: THESE ARE NOT THE FIGURES OF ANY GPU. ***\n";
  }
  if (results.quick) text += "\nA quick run: its figures mean nothing.\n";
  return text;
}

}  // namespace berth::bench
