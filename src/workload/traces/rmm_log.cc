#include "workload/traces/rmm_log.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "core/status_macros.h"
#include "workload/traces/number.h"
#include "workload/traces/text.h"
#include "workload/traces/trace_builder.h"

namespace berth::workload {
namespace {

struct RmmEvent {
  enum class Action : uint8_t { kAllocate, kFree, kFailure };

  Nanos time;
  Action action;
  std::string pointer;
  uint64_t bytes;
  uint64_t line;
};

// The log has no dates, so a clock that falls far back has passed midnight.
absl::StatusOr<Nanos> RmmTime(absl::string_view text,
                              std::optional<Nanos> previous) {
  constexpr Nanos kDay = std::chrono::hours(24);
  // Some versions write a colon before the microseconds.
  std::string pointed{text};
  if (std::ranges::count(pointed, ':') == 3) pointed[pointed.rfind(':')] = '.';
  absl::Time clock;
  if (!absl::ParseTime("%H:%M:%E*S", pointed, &clock, nullptr) ||
      clock < absl::UnixEpoch() || clock > absl::FromUnixNanos(kDay.count())) {
    return InvalidValue("Time", text, "is not a time such as 18:15:46.680000");
  }
  Nanos time(absl::ToUnixNanos(clock));
  if (!previous) return time;
  // Threads log slightly out of order, so take the day that is nearest.
  time += std::chrono::round<std::chrono::days>(*previous - time);
  if (time < *previous - std::chrono::minutes(30)) {
    return InvalidValue(
        "Time", text,
        "is over 30 minutes before the row above, or over 12 hours after it");
  }
  if (std::chrono::abs(time) > kEndOfTime / 4)
    return InvalidValue("Time", text, "makes the log longer than 73 years");
  return time;
}

absl::StatusOr<RmmEvent::Action> RmmAction(absl::string_view text) {
  const std::string name = CanonicalName(text);
  if (name == "allocate") return RmmEvent::Action::kAllocate;
  if (name == "free") return RmmEvent::Action::kFree;
  if (name == "allocatefailure") return RmmEvent::Action::kFailure;
  return InvalidValue("Action", text,
                      "is not allocate, free or allocate failure");
}

absl::StatusOr<std::vector<RmmEvent>> ReadRmmEvents(const TableLayout& layout,
                                                    LineReader& lines) {
  std::vector<RmmEvent> events;
  std::optional<Nanos> previous;
  while (lines.Next()) {
    BERTH_ASSIGN_OR_RETURN(const TableRow row,
                           TableRow::Parse(layout, lines.line()));
    if (row.blank()) continue;
    BERTH_ASSIGN_OR_RETURN(const Nanos time,
                           RmmTime(row.Text("Time"), previous));
    BERTH_ASSIGN_OR_RETURN(const auto action, RmmAction(row.Text("Action")));
    BERTH_ASSIGN_OR_RETURN(const uint64_t bytes, row.Count("Size"));
    events.push_back({time, action, std::string{row.Text("Pointer")}, bytes,
                      lines.number()});
    previous = time;
  }
  BERTH_RETURN_IF_ERROR(lines.status());
  std::ranges::stable_sort(events, {}, &RmmEvent::time);
  return events;
}

}  // namespace

absl::StatusOr<Trace> ReadRmmLog(const TableFormat& format,
                                 const TableLayout& layout, LineReader& lines) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<RmmEvent> events,
                         ReadRmmEvents(layout, lines));
  std::vector<TraceRequest> requests;
  // Indices into `requests`, by pointer.
  absl::flat_hash_map<absl::string_view, size_t> live;
  for (const auto& [time, action, pointer, bytes, line] : events) {
    const Nanos now = time - events.front().time;
    if (action == RmmEvent::Action::kFree) {
      if (const auto freed = live.extract(pointer)) {
        requests[freed.mapped()].duration =
            now - requests[freed.mapped()].arrival;
      } else if (bytes != 0) {
        // It was allocated before the log began.
        requests.push_back({.duration = now, .bytes = bytes, .line = line});
      }
      continue;
    }
    requests.push_back({.arrival = now, .bytes = bytes, .line = line});
    // Failed and empty allocations all have the null pointer.
    if (action == RmmEvent::Action::kFailure || bytes == 0) continue;
    // Unless a free follows, it lasts until the end of the log.
    requests.back().duration = events.back().time - time;
    if (const auto [held, is_new] =
            live.try_emplace(pointer, requests.size() - 1);
        !is_new) {
      lines.set_number(line);
      return InvalidValue(
          "Pointer", pointer,
          absl::StrCat("was allocated on line ", requests[held->second].line,
                       ", and has not been freed"));
    }
  }
  TraceBuilder builder(format.name, format.time_unit);
  for (const TraceRequest& request : requests)
    BERTH_RETURN_IF_ERROR(builder.Add(request));
  return std::move(builder).Finish();
}

}  // namespace berth::workload
