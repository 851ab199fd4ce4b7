#include "cli/flags.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/size.h"
#include "workload/traces/number.h"
#include "workload/traces/text.h"

namespace berth::cli {

Parser<uint64_t> CountBetween(uint64_t least, uint64_t most) {
  return [=](absl::string_view name,
             absl::string_view text) -> absl::StatusOr<uint64_t> {
    BERTH_ASSIGN_OR_RETURN(const uint64_t count,
                           workload::ParseCount(name, text));
    if (count >= least && count <= most) return count;
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s must be from %d to %d, not %d", name, least, most, count));
  };
}

absl::StatusOr<uint64_t> Size(absl::string_view name, absl::string_view text) {
  absl::StatusOr<uint64_t> bytes = internal::ParseSize(text);
  if (bytes.ok()) return bytes;
  return absl::InvalidArgumentError(
      absl::StrCat(name, ": ", bytes.status().message()));
}

absl::StatusOr<absl::Duration> Duration(absl::string_view name,
                                        absl::string_view text) {
  absl::Duration duration;
  if (absl::ParseDuration(text, &duration) &&
      duration >= absl::ZeroDuration()) {
    return duration;
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s must be a time such as 0, 250ms, 1.5s, 2h or inf, not %s", name,
      workload::Quote(text)));
}

CLI::Option* AddCount(CLI::App& app, const std::string& name, uint64_t& count,
                      uint64_t most, const std::string& help) {
  return AddFlag<uint64_t>(app, name, count, CountBetween(1, most), help)
      ->type_name("N")
      ->default_str(absl::StrCat(count));
}

CLI::Option* AddSize(CLI::App& app, const std::string& name, uint64_t& bytes,
                     const std::string& help) {
  return AddFlag<uint64_t>(app, name, bytes, Size, help)
      ->type_name("SIZE")
      ->default_str(internal::FormatSize(bytes));
}

CLI::Option* AddJsonFlag(CLI::App& app, bool& json) {
  return app.add_flag("--json", json, "Print the result as one JSON object");
}

CLI::Option* AddDevicesFlag(CLI::App& app, Options& service) {
  return app
      .add_option("--devices", service.devices,
                  "auto, or a list such as cuda:0,cuda:2 or cpu=4x2GiB")
      ->type_name("LIST")
      ->capture_default_str();
}

CLI::Option* AddTime(CLI::App& app, const std::string& name,
                     absl::Duration& time, const std::string& help,
                     const Parser<absl::Duration>& parse) {
  return AddFlag(app, name, time, parse, help)
      ->type_name("TIME")
      ->default_str(absl::FormatDuration(time));
}

CLI::Option* AddText(CLI::App& app, const std::string& name,
                     std::optional<std::string>& text,
                     const std::string& help) {
  return app.add_option_function<std::string>(
      name, [&text](const std::string& given) { text = given; }, help);
}

CLI::Option* AddCertsFlag(CLI::App& app, std::string& folder) {
  return app.add_option("--certs", folder, "A folder that `berth certs` made")
      ->type_name("FOLDER");
}

CLI::Option* AddConnectFlags(CLI::App& app, ConnectFlags& flags) {
  CLI::Option* connect = AddText(app, "--connect", flags.addresses,
                                 "Use the devices of these nodes")
                             ->type_name("HOST:PORT,...");
  connect->needs(AddCertsFlag(app, flags.certs)->needs(connect));
  AddTime(app, "--timeout", flags.timeout,
          "Give up a node that is silent for this long")
      ->needs(connect);
  return connect;
}

}  // namespace berth::cli
