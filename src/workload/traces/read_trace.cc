#include "workload/traces/read_trace.h"

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/status_macros.h"
#include "workload/traces/column_map.h"
#include "workload/traces/json_formats.h"
#include "workload/traces/json_record.h"
#include "workload/traces/line_reader.h"
#include "workload/traces/table_formats.h"
#include "workload/traces/table_reader.h"
#include "workload/traces/text.h"

namespace berth::workload {
namespace {

// Whether `start` begins a pickle of protocol 2 to 5. It is not valid UTF-8.
bool IsPickle(absl::string_view start) {
  return start.size() >= 2 && start[0] == '\x80' && start[1] >= 2 &&
         start[1] <= 5;
}

// Skips title lines, detects the format, and calls its reader. Adds the file's
// name and the line number to each error.
class TraceReader {
 public:
  // With no `custom` format, any known format is read.
  TraceReader(std::FILE* file, absl::string_view name, const TokenModel& tokens,
              const TableFormat* custom)
      : lines_(file), name_(name), tokens_(tokens), custom_(custom) {}

  absl::StatusOr<Trace> Read() {
    if (IsPickle(lines_.rest().Peek(2))) {
      return ErrorAt(
          1,
          "this is a Python pickle. If it is a PyTorch memory snapshot, "
          "convert it with berth.convert_snapshot in Python");
    }
    const std::span<const TableFormat> formats =
        custom_ != nullptr ? std::span(custom_, 1) : TableFormats();
    while (titles_.size() <= kMaxTitleLines) {
      if (custom_ == nullptr && JsonArrayFollows(lines_))
        return ReadJson(ReadJsonArray);
      if (!lines_.Next()) break;
      const absl::StatusOr<std::optional<TableReader>> table =
          TableReader::ForHeader(lines_.line(), formats, tokens_);
      if (!table.ok()) return ErrorHere(table.status());
      if (table->has_value()) return ReadTable(**table);
      if (custom_ == nullptr && LooksLikeJson(lines_.line()))
        return ReadJson(ReadJsonLines);
      titles_.push_back({lines_.number(), std::string{lines_.line()}});
    }
    if (!lines_.status().ok()) return ErrorHere(lines_.status());
    if (titles_.empty()) return ErrorAt(1, "the trace is empty");
    return ErrorAt(
        titles_.front().number,
        absl::StrCat(Expected(), ", but found ", Quote(titles_.front().text)));
  }

 private:
  struct Title {
    uint64_t number = 0;
    std::string text;
  };

  std::string Expected() const {
    if (custom_ != nullptr) {
      return absl::StrCat("expected a CSV table with the columns ",
                          absl::StrJoin(custom_->required, ", "));
    }
    return absl::StrCat(
        "unknown format: expected JSON, a table that --columns describes, or "
        "the header of one of the formats ",
        absl::StrJoin(TableFormats(), ", ",
                      [](std::string* out, const TableFormat& format) {
                        *out += format.name;
                      }));
  }

  absl::StatusOr<Trace> ReadJson(absl::Status (*read)(LineReader&,
                                                      JsonRecordHandler)) {
    JsonTraceBuilder builder(tokens_);
    const absl::Status status = read(lines_, [&](const JsonRecord& record) {
      return builder.Add(record, lines_.number());
    });
    if (!status.ok()) return ErrorHere(status);
    return Finish(std::move(builder).Finish());
  }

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
    const bool is_other_encoding =
        lines_.status().ok() && !IsUtf8(lines_.line());
    return ErrorAt(
        lines_.number(),
        absl::StrCat(cause.message(),
                     is_other_encoding
                         ? "; the file is not UTF-8, so save it as that"
                         : ""));
  }

  absl::Status ErrorAt(uint64_t line, absl::string_view cause) const {
    return absl::InvalidArgumentError(
        absl::StrCat(name_, ":", line, ": ", cause));
  }

  LineReader lines_;
  absl::string_view name_;
  TokenModel tokens_;
  const TableFormat* custom_;
  std::vector<Title> titles_;
};

}  // namespace

absl::StatusOr<Trace> ReadTrace(std::FILE* file, absl::string_view name,
                                const TokenModel& tokens,
                                absl::string_view columns) {
  if (columns.empty()) return TraceReader(file, name, tokens, nullptr).Read();
  BERTH_ASSIGN_OR_RETURN(const TableFormat custom, ParseColumnMap(columns));
  return TraceReader(file, name, tokens, &custom).Read();
}

absl::StatusOr<Trace> ReadTraceFile(const std::string& path,
                                    const TokenModel& tokens,
                                    absl::string_view columns) {
  if (path == "-") return ReadTrace(stdin, TraceName(path), tokens, columns);
  std::FILE* file = std::fopen(path.c_str(), "rbe");
  if (file == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, ": cannot open: ", std::strerror(errno)));
  }
  absl::StatusOr<Trace> trace = ReadTrace(file, path, tokens, columns);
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
