#include "workload/traces/mooncake_reader.h"

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/status_macros.h"
#include "workload/traces/number.h"
#include "workload/traces/text.h"
#include "workload/traces/trace_builder.h"

namespace berth::workload {
namespace {

// The values of one JSON key, as text.
struct JsonField {
  absl::string_view name;
  bool is_list = false;
  bool present = false;
  std::vector<std::string> values = {};
};

struct MooncakeRecord {
  JsonField timestamp = {"timestamp"};
  JsonField input_length = {"input_length"};
  JsonField output_length = {"output_length"};
  JsonField hash_ids = {"hash_ids", /*is_list=*/true};
};

// Fills a MooncakeRecord from SAX events. Unlike a parsed document, events give
// a number's exact digits, show repeated keys, and allow a depth limit.
class RecordParser final : public nlohmann::json::json_sax_t {
 public:
  static absl::StatusOr<MooncakeRecord> Parse(absl::string_view line) {
    RecordParser parser(line);
    nlohmann::json::sax_parse(line.begin(), line.end(), &parser);
    BERTH_RETURN_IF_ERROR(parser.status_);
    return std::move(parser.record_);
  }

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

  bool parse_error(size_t position, const std::string&,
                   const nlohmann::json::exception&) override {
    if (position > line_.size()) {
      return Fail("the line ends inside a JSON object; each takes one line");
    }
    return Fail(absl::StrCat("not valid JSON at byte ", position, ": ",
                             Quote(line_.substr(position - 1))));
  }

 private:
  explicit RecordParser(absl::string_view line) : line_(line) {}

  JsonField* FieldFor(const std::string& key) {
    for (JsonField* field : {&record_.timestamp, &record_.input_length,
                             &record_.output_length, &record_.hash_ids}) {
      if (key == CanonicalName(field->name)) return field;
    }
    return nullptr;
  }

  bool Value(const absl::AlphaNum& value) {
    if (depth_ == 0) return NotAnObject();
    if (!field_) return true;
    if (field_->is_list && depth_ == 1) return WrongShape();
    // Only the first two elements of a list are used.
    if (field_->values.size() < 2) field_->values.emplace_back(value.Piece());
    return true;
  }

  bool Open(bool is_list) {
    if (depth_ == 0 && is_list) return NotAnObject();
    if (field_ && !(field_->is_list && is_list && depth_ == 1)) {
      return WrongShape();
    }
    if (++depth_ <= kMaxJsonDepth) return true;
    return Fail(absl::StrCat("JSON is nested deeper than the limit of ",
                             kMaxJsonDepth, " levels"));
  }

  bool Close() {
    --depth_;
    return true;
  }

  bool NotAnObject() {
    return Fail(
        "expected one JSON object on each line; `jq -c '.[]'` makes that of "
        "an array");
  }

  bool WrongShape() {
    return Fail(absl::StrCat(field_->name, field_->is_list
                                               ? " is not a list of numbers"
                                               : " is not a number"));
  }

  bool Fail(absl::string_view cause) {
    status_ = absl::InvalidArgumentError(cause);
    return false;
  }

  absl::string_view line_;
  MooncakeRecord record_;
  // The field whose value is being parsed. Null for a key that is ignored.
  JsonField* field_ = nullptr;
  int depth_ = 0;
  absl::Status status_;
};

absl::StatusOr<uint64_t> LastCount(const JsonField& field) {
  return ParseCount(field.name, field.values.back());
}

absl::StatusOr<TraceRequest> ReadRequest(absl::string_view line,
                                         const TokenModel& tokens) {
  BERTH_ASSIGN_OR_RETURN(const MooncakeRecord record,
                         RecordParser::Parse(line));
  for (const JsonField* field :
       {&record.timestamp, &record.input_length, &record.output_length}) {
    if (field->present) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("the object has no key ", field->name,
                     ", which the mooncake format needs"));
  }
  BERTH_ASSIGN_OR_RETURN(
      const Nanos arrival,
      ParseTime(record.timestamp.name, record.timestamp.values.back(),
                std::chrono::milliseconds(1)));
  BERTH_ASSIGN_OR_RETURN(const uint64_t input, LastCount(record.input_length));
  BERTH_ASSIGN_OR_RETURN(const uint64_t output,
                         LastCount(record.output_length));
  BERTH_ASSIGN_OR_RETURN(TraceRequest request,
                         RequestForTokens(tokens, arrival, input, output));
  // Take the affinity key from the second hash, as all prompts share the first.
  if (!record.hash_ids.values.empty()) {
    BERTH_ASSIGN_OR_RETURN(request.affinity_key, LastCount(record.hash_ids));
  }
  return request;
}

}  // namespace

bool LooksLikeJson(absl::string_view line) {
  line = absl::StripAsciiWhitespace(line);
  if (absl::ConsumePrefix(&line, "[")) {
    line = absl::StripLeadingAsciiWhitespace(line);
    if (line.empty()) return true;
  }
  return absl::StartsWith(line, "{") || absl::EndsWith(line, "}");
}

absl::StatusOr<Trace> ReadMooncake(LineReader& lines,
                                   const TokenModel& tokens) {
  TraceBuilder builder("mooncake");
  do {
    BERTH_ASSIGN_OR_RETURN(TraceRequest request,
                           ReadRequest(lines.line(), tokens));
    request.line = lines.number();
    BERTH_RETURN_IF_ERROR(builder.Add(request));
  } while (lines.Next());
  BERTH_RETURN_IF_ERROR(lines.status());
  return std::move(builder).Finish();
}

}  // namespace berth::workload
