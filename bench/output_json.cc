#include <nlohmann/json.hpp>
#include <optional>

#include "bench/output.h"

namespace berth::bench {
namespace {

using Json = nlohmann::ordered_json;

constexpr char kAtLeast[] = "at_least";
constexpr char kAtMost[] = "at_most";

Json OrNull(std::optional<double> value) {
  return value ? Json(*value) : Json();
}

std::optional<double> NumberIn(const Json& json) {
  if (!json.is_number()) return std::nullopt;
  return json.get<double>();
}

Json ToJson(const Row& row) {
  Json json = {{"name", row.name},
               {"unit", row.unit},
               {"berth", OrNull(row.berth)},
               {"peer", OrNull(row.peer.figure)},
               {"peer_name", row.peer.name},
               {"ratio", OrNull(row.ratio())},
               {"verdict", row.verdict()},
               {"failed", row.failed},
               {"note", row.note}};
  if (row.target.kind != Target::Kind::kNone) {
    json[row.target.kind == Target::Kind::kAtLeast ? kAtLeast : kAtMost] =
        row.target.bound;
  }
  return json;
}

// A file's name, and so a row's, need not be UTF-8.
std::string Dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::string FormatJson(const Results& results) {
  Json json = {{"cpu", results.cpu},
               {"gpu", results.gpu},
               {"fake_driver", results.fake_driver},
               {"quick", results.quick},
               {"rows", Json::array()}};
  for (const Row& row : results.rows) json["rows"].push_back(ToJson(row));
  return Dump(json, 2) + "\n";
}

std::string EncodeRow(const Row& row) { return Dump(ToJson(row), -1); }

Row DecodeRow(const std::string& line) {
  const Json json = Json::parse(line);
  Row row = {.name = json["name"],
             .unit = json["unit"],
             .berth = NumberIn(json["berth"]),
             .peer = {json["peer_name"], NumberIn(json["peer"])},
             .note = json["note"],
             .failed = json["failed"]};
  if (json.contains(kAtLeast)) row.target = AtLeast(json[kAtLeast]);
  if (json.contains(kAtMost)) row.target = AtMost(json[kAtMost]);
  return row;
}

}  // namespace berth::bench
