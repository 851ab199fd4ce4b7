#include "workload/traces/json_record.h"

#include <cstddef>
#include <iterator>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/status_macros.h"
#include "workload/traces/text.h"

namespace berth::workload {
namespace {

// Fills JsonRecords from SAX events. Unlike a parsed document, events give a
// number's exact digits, show repeated keys, and allow a depth limit.
class RecordParser final : public nlohmann::json::json_sax_t {
 public:
  // Parses one object, which is all of `line`.
  RecordParser(JsonRecordHandler handle, absl::string_view line)
      : handle_(handle), line_(line) {}
  // Parses an array of objects.
  explicit RecordParser(JsonRecordHandler handle)
      : handle_(handle), depth_(-1) {}

  const absl::Status& status() const { return status_; }

  bool null() override {
    const bool is_absent_list = field_ && field_->is_list && depth_ == 1;
    return is_absent_list || Value("null");
  }
  bool boolean(bool value) override { return Value(value ? "true" : "false"); }
  bool number_integer(int64_t value) override { return Value(value); }
  bool number_unsigned(uint64_t value) override { return Value(value); }
  bool number_float(double, const std::string& text) override {
    return Value(text);
  }
  bool string(std::string& text) override { return Value(text); }
  bool binary(binary_t&) override { return true; }

  bool start_object(size_t) override { return Open(/*is_list=*/false); }
  bool start_array(size_t) override { return Open(/*is_list=*/true); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }

  bool key(std::string& text) override {
    if (depth_ > 1) return true;
    field_ = FieldFor(CanonicalName(text));
    if (!field_ || !std::exchange(field_->present, true)) return true;
    return Fail(absl::StrCat("the key ", field_->name, " appears twice"));
  }

  bool parse_error(size_t position, const std::string& token,
                   const nlohmann::json::exception& error) override {
    if (line_.empty()) {
      return Fail(absl::StrContains(error.what(), "unexpected end of input")
                      ? "the file ends inside the JSON array"
                      : absl::StrCat("not valid JSON at ", Quote(token)));
    }
    if (position > line_.size()) {
      return Fail(
          "the line ends inside a JSON object; each takes one line, unless "
          "they are in an array");
    }
    return Fail(absl::StrCat("not valid JSON at byte ", position, ": ",
                             Quote(line_.substr(position - 1))));
  }

 private:
  JsonField* FieldFor(const std::string& key) {
    for (JsonField* field :
         {&record_.timestamp, &record_.input_length, &record_.output_length,
          &record_.hash_ids, &record_.chat_id, &record_.parent_chat_id}) {
      if (key == CanonicalName(field->name)) return field;
    }
    return nullptr;
  }

  bool Value(const absl::AlphaNum& value) {
    if (depth_ == 0) return NotAnObject();
    if (!field_) return true;
    if (field_->is_list && depth_ == 1) return WrongShape();
    if (field_->values.size() < 2) field_->values.emplace_back(value.Piece());
    return true;
  }

  bool Open(bool is_list) {
    if (depth_ == 0 && is_list) return NotAnObject();
    // Other formats may use these names for anything.
    if (field_ == &record_.chat_id || field_ == &record_.parent_chat_id)
      std::exchange(field_, nullptr)->present = false;
    if (field_ && !(field_->is_list && is_list && depth_ == 1)) {
      return WrongShape();
    }
    if (++depth_ <= kMaxJsonDepth) return true;
    return Fail(absl::StrCat("JSON is nested deeper than the limit of ",
                             kMaxJsonDepth, " levels"));
  }

  bool Close() {
    if (--depth_ != 0) return true;
    field_ = nullptr;
    status_ = handle_(std::exchange(record_, {}));
    return status_.ok();
  }

  bool NotAnObject() { return Fail("expected a JSON object for each request"); }

  bool WrongShape() {
    return Fail(absl::StrCat(field_->name, field_->is_list
                                               ? " is not a list of numbers"
                                               : " is not a number"));
  }

  bool Fail(absl::string_view cause) {
    status_ = absl::InvalidArgumentError(cause);
    return false;
  }

  JsonRecordHandler handle_;
  // Empty for an array.
  absl::string_view line_;
  JsonRecord record_;
  // The field whose value is being parsed. Null for a key that is ignored.
  JsonField* field_ = nullptr;
  // 1 within a record.
  int depth_ = 0;
  absl::Status status_;
};

// Iterates over the bytes after a LineReader's current line, and counts lines.
// A default-constructed iterator is the end.
class RestOfFile {
 public:
  // NOLINTBEGIN(readability-identifier-naming): the standard's names.
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = ptrdiff_t;
  using pointer = const char*;
  using reference = char;
  // NOLINTEND(readability-identifier-naming)

  RestOfFile() = default;
  explicit RestOfFile(LineReader& lines) : lines_(&lines) {}

  char operator*() const { return lines_->rest().Peek().front(); }
  RestOfFile& operator++() {
    if (**this == '\n') lines_->set_number(lines_->number() + 1);
    lines_->rest().Skip(1);
    return *this;
  }
  bool operator==(const RestOfFile& other) const {
    return at_end() == other.at_end();
  }

 private:
  bool at_end() const {
    return lines_ == nullptr || lines_->rest().Peek().empty();
  }

  LineReader* lines_ = nullptr;
};

}  // namespace

bool LooksLikeJson(absl::string_view line) {
  line = absl::StripAsciiWhitespace(line);
  if (absl::ConsumePrefix(&line, "[")) {
    line = absl::StripLeadingAsciiWhitespace(line);
    if (line.empty()) return true;
  }
  return absl::StartsWith(line, "{") || absl::EndsWith(line, "}");
}

bool JsonArrayFollows(LineReader& lines) {
  constexpr size_t kLookAhead = 4096;
  absl::string_view text = absl::StripLeadingAsciiWhitespace(
      absl::StripPrefix(lines.rest().Peek(kLookAhead), kByteOrderMark));
  if (!absl::ConsumePrefix(&text, "[")) return false;
  text = absl::StripLeadingAsciiWhitespace(text);
  return absl::StartsWith(text, "{");
}

absl::Status ReadJsonLines(LineReader& lines, JsonRecordHandler handle) {
  do {
    const absl::string_view line = lines.line();
    RecordParser parser(handle, line);
    nlohmann::json::sax_parse(line.begin(), line.end(), &parser);
    BERTH_RETURN_IF_ERROR(parser.status());
  } while (lines.Next());
  return lines.status();
}

absl::Status ReadJsonArray(LineReader& lines, JsonRecordHandler handle) {
  lines.set_number(lines.number() + 1);
  RecordParser parser(handle);
  nlohmann::json::sax_parse(RestOfFile(lines), RestOfFile(), &parser);
  BERTH_RETURN_IF_ERROR(lines.rest().status());
  // nlohmann/json takes a zero byte for the end of its input.
  if (parser.status().ok() && !lines.rest().Peek().empty())
    return absl::InvalidArgumentError("a zero byte follows the JSON array");
  return parser.status();
}

}  // namespace berth::workload
