#include "workload/traces/read_trace.h"

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "workload/traces/line_reader.h"
#include "workload/traces/mooncake_reader.h"
#include "workload/traces/table_formats.h"
#include "workload/traces/table_reader.h"
#include "workload/traces/text.h"

namespace berth::workload {
namespace {

std::string KnownHeaders() {
  return absl::StrJoin(TableFormats(), " or ",
                       [](std::string* out, const TableFormat& format) {
                         *out += absl::StrJoin(format.required, ",");
                       });
}

// Skips title lines, detects the format, and calls its reader. Adds the file's
// name and the line number to each error.
class TraceReader {
 public:
  TraceReader(std::FILE* file, absl::string_view name, const TokenModel& tokens)
      : lines_(file), name_(name), tokens_(tokens) {}

  absl::StatusOr<Trace> Read() {
    while (titles_.size() <= kMaxTitleLines && lines_.Next()) {
      const absl::StatusOr<std::optional<TableReader>> table =
          TableReader::ForHeader(lines_.line(), tokens_);
      if (!table.ok()) return ErrorHere(table.status());
      if (table->has_value()) return ReadTable(**table);
      if (LooksLikeJson(lines_.line())) {
        return Finish(ReadMooncake(lines_, tokens_));
      }
      titles_.push_back({lines_.number(), std::string{lines_.line()}});
    }
    if (!lines_.status().ok()) return ErrorHere(lines_.status());
    if (titles_.empty()) return ErrorAt(1, "the trace is empty");
    return ErrorAt(titles_.front().number,
                   absl::StrCat("unknown format: expected JSON Lines or the "
                                "columns ",
                                KnownHeaders(), ", but found ",
                                Quote(titles_.front().text)));
  }

 private:
  struct Title {
    uint64_t number = 0;
    std::string text;
  };

  absl::StatusOr<Trace> ReadTable(const TableReader& table) {
    const uint64_t header_line = lines_.number();
    for (const Title& title : titles_) {
      if (!table.Accepts(title.text)) continue;
      return ErrorAt(
          title.number,
          absl::StrCat("a row comes before the header on line ", header_line));
    }
    absl::StatusOr<Trace> trace = Finish(table.ReadRows(lines_));
    if (trace.ok() && trace->requests.empty()) {
      if (trace->incomplete) {
        return ErrorAt(header_line,
                       "no rows follow the header: the recording is "
                       "incomplete, or nothing was allocated");
      }
      return ErrorAt(header_line, trace->left_out == 0
                                      ? "no rows follow the header"
                                      : "no row asks for a GPU");
    }
    return trace;
  }

  absl::StatusOr<Trace> Finish(absl::StatusOr<Trace> trace) const {
    if (!trace.ok()) return ErrorHere(trace.status());
    trace->title_lines = titles_.size();
    return trace;
  }

  absl::Status ErrorHere(const absl::Status& cause) const {
    return ErrorAt(lines_.number(), cause.message());
  }

  absl::Status ErrorAt(uint64_t line, absl::string_view cause) const {
    return absl::InvalidArgumentError(
        absl::StrCat(name_, ":", line, ": ", cause));
  }

  LineReader lines_;
  absl::string_view name_;
  TokenModel tokens_;
  std::vector<Title> titles_;
};

}  // namespace

absl::StatusOr<Trace> ReadTrace(std::FILE* file, absl::string_view name,
                                const TokenModel& tokens) {
  return TraceReader(file, name, tokens).Read();
}

absl::StatusOr<Trace> ReadTraceFile(const std::string& path,
                                    const TokenModel& tokens) {
  if (path == "-") return ReadTrace(stdin, TraceName(path), tokens);
  std::FILE* file = std::fopen(path.c_str(), "rbe");
  if (file == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, ": cannot open: ", std::strerror(errno)));
  }
  absl::StatusOr<Trace> trace = ReadTrace(file, path, tokens);
  std::fclose(file);
  return trace;
}

std::string IncompleteWarning(absl::string_view name) {
  return absl::StrCat(name,
                      ": the recording is incomplete: it was not stopped, or "
                      "lost rows, so the real load was higher");
}

std::string TraceName(const std::string& path) {
  return path == "-" ? "<stdin>" : path;
}

}  // namespace berth::workload
