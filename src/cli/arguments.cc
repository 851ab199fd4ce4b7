#include "cli/arguments.h"

#include <CLI/CLI.hpp>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "workload/number.h"
#include "workload/payload.h"
#include "workload/text.h"

namespace berth::cli {
namespace {

// Reads the text of the flag with the given name.
template <typename T>
using Parser =
    std::function<absl::StatusOr<T>(absl::string_view, absl::string_view)>;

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

absl::StatusOr<uint64_t> SizeOrAll(absl::string_view name,
                                   absl::string_view text) {
  if (absl::EqualsIgnoreCase(text, "all")) return workload::kWholeBuffer;
  return Size(name, text);
}

absl::StatusOr<workload::Nanos> Microseconds(absl::string_view name,
                                             absl::string_view text) {
  return workload::ParseTime(name, text, std::chrono::microseconds(1));
}

absl::StatusOr<double> Factor(absl::string_view name, absl::string_view text) {
  double factor = 0;
  if (absl::SimpleAtod(text, &factor) && factor >= 1e-6 && factor <= 1e12) {
    return factor;
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("%s must be a number from 1e-6 to 1e12, not %s", name,
                      workload::Quote(text)));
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

std::string MicrosecondsText(workload::Nanos time) {
  return absl::StrCat(std::chrono::duration<double, std::micro>(time).count());
}

// A flag that we parse ourselves: CLI11 would take "010" as 8.
template <typename T>
CLI::Option* AddFlag(CLI::App& app, const std::string& name, T& value,
                     Parser<T> parse, const std::string& help) {
  const auto store = [name, &value, parse](const std::string& text) {
    const absl::StatusOr<T> parsed = parse(name, text);
    if (!parsed.ok()) {
      const std::string cause(parsed.status().message());
      throw CLI::ValidationError{cause};
    }
    value = *parsed;
  };
  return app.add_option_function<std::string>(name, store, help);
}

CLI::Option* AddJsonFlag(CLI::App& app, bool& json) {
  return app.add_flag("--json", json, "Print the result as one JSON object");
}

void AddSharedFlags(CLI::App& app, SharedFlags& flags) {
  app.add_option("--devices", flags.service.devices,
                 "auto, or a list such as cuda:0,cuda:2 or cpu=4x2GiB")
      ->type_name("LIST")
      ->capture_default_str();
  app.add_option("--policy", flags.service.policy, "How to choose a device")
      ->type_name("NAME")
      ->capture_default_str();
  AddJsonFlag(app, flags.json);
}

void AddTokenFlags(CLI::App& app, workload::TokenModel& tokens) {
  const std::string group = "Assumptions for Azure and Mooncake traces";
  AddFlag<uint64_t>(app, "--bytes-per-token", tokens.bytes_per_token, Size,
                    "Memory for each token")
      ->type_name("SIZE")
      ->default_str(internal::FormatSize(tokens.bytes_per_token))
      ->group(group);
  AddFlag<uint64_t>(app, "--block-tokens", tokens.block_tokens,
                    CountBetween(1, UINT32_MAX),
                    "Round tokens up to a multiple of this")
      ->type_name("N")
      ->default_str(absl::StrCat(tokens.block_tokens))
      ->group(group);
  AddFlag<workload::Nanos>(app, "--input-token-us", tokens.input_token_time,
                           Microseconds, "Microseconds for each input token")
      ->type_name("T")
      ->default_str(MicrosecondsText(tokens.input_token_time))
      ->group(group);
  AddFlag<workload::Nanos>(app, "--output-token-us", tokens.output_token_time,
                           Microseconds, "Microseconds for each output token")
      ->type_name("T")
      ->default_str(MicrosecondsText(tokens.output_token_time))
      ->group(group);
}

void AddTrace(CLI::App& app, std::string& path) {
  app.add_option(
         "TRACE", path,
         "A berth, Alibaba, Azure, Mooncake or minimalloc trace; - is stdin")
      ->type_name("")
      ->required();
}

CLI::Option* AddWait(CLI::App& app, absl::Duration& wait) {
  return AddFlag<absl::Duration>(app, "--wait", wait, Duration,
                                 "How long a request may wait, in trace time")
      ->type_name("TIME")
      ->default_str(absl::FormatDuration(wait));
}

void AddSeed(CLI::App& app, uint64_t& seed, const std::string& help) {
  AddFlag<uint64_t>(app, "--seed", seed, workload::ParseCount, help)
      ->type_name("S")
      ->default_str(absl::StrCat(seed));
}

CLI::App* AddDevices(CLI::App& program, DevicesCommand& command) {
  CLI::App* app = program.add_subcommand(
      "devices", "List the devices, with their load and capabilities");
  app->footer("Example:\n  berth devices --devices cpu=4x2GiB --json");
  AddSharedFlags(*app, command.shared);
  return app;
}

CLI::App* AddReplay(CLI::App& program, ReplayCommand& command) {
  CLI::App* app = program.add_subcommand(
      "replay", "Run a trace through the service, and check its data");
  app->footer(
      "Example:\n  berth replay trace.csv --devices cpu=8x4GiB --payload 1MiB");
  AddTrace(*app, command.path);
  AddSharedFlags(*app, command.shared);
  AddFlag<uint64_t>(*app, "--payload", command.options.payload_bytes, SizeOrAll,
                    "Bytes to check in each buffer, half at each end")
      ->type_name("SIZE|all")
      ->default_str(internal::FormatSize(command.options.payload_bytes));
  CLI::Option* speed = AddFlag<std::optional<double>>(
                           *app, "--speed", command.options.speed, Factor,
                           "Keep to the trace's times, this many times as fast")
                           ->type_name("X");
  AddFlag<uint64_t>(*app, "--clients", command.options.clients,
                    CountBetween(1, workload::kMaxClients),
                    "Threads that share the requests")
      ->type_name("N")
      ->default_str(absl::StrCat(command.options.clients));
  AddWait(*app, command.options.wait)->needs(speed);
  AddSeed(*app, command.shared.service.policy_seed,
          "For policies that draw random numbers");
  AddTokenFlags(*app, command.tokens);
  return app;
}

CLI::App* AddSimulate(CLI::App& program, SimulateCommand& command) {
  CLI::App* app = program.add_subcommand(
      "simulate", "Compare placement policies on a trace, in virtual time");
  app->footer(
      "Example:\n  berth simulate trace.csv --policy best-fit,polling --report "
      "out.html");
  SimulateOptions& options = command.options;
  AddTrace(*app, command.path);
  app->add_option("--devices", options.devices,
                  "A list with sizes; no hardware is opened")
      ->type_name("LIST")
      ->capture_default_str();
  app->add_option(
         "--policy", command.policies,
         absl::StrCat("Some of these; the default is all:\n", command.policies))
      ->type_name("NAME,...");
  AddFlag<double>(*app, "--load-factor", options.load_factor, Factor,
                  "Requests arrive this many times as fast")
      ->type_name("X")
      ->default_str(absl::StrCat(options.load_factor));
  AddFlag<absl::Duration>(*app, "--snapshot-delay", options.snapshot_delay,
                          Duration,
                          "How late the devices' reports reach placement")
      ->type_name("TIME")
      ->default_str(absl::FormatDuration(options.snapshot_delay));
  AddWait(*app, options.wait);
  AddSeed(*app, command.seed, "For policies that draw random numbers");
  CLI::Option* json = AddJsonFlag(*app, command.json);
  app->add_flag("--csv", command.csv, "Print a row for each policy")
      ->excludes(json);
  app->add_option_function<std::string>(
         "--report",
         [&command](const std::string& path) { command.report_path = path; },
         "Also write a page with charts")
      ->type_name("FILE.html");
  AddTokenFlags(*app, command.tokens);
  return app;
}

CLI::App* AddGenerate(CLI::App& program, GenerateCommand& command) {
  CLI::App* app = program.add_subcommand(
      "generate", "Write a synthetic trace to standard output");
  app->footer("Example:\n  berth generate --requests 500 --seed 7 > trace.csv");
  AddFlag<uint64_t>(*app, "--requests", command.options.requests,
                    CountBetween(1, workload::kMaxGeneratedRequests),
                    "How many requests")
      ->type_name("N")
      ->default_str(absl::StrCat(command.options.requests));
  AddSeed(*app, command.options.seed, "The same seed gives the same trace");
  return app;
}

absl::Status UsageError(const CLI::App& program, absl::string_view cause) {
  std::string invocation = program.get_name();
  for (const CLI::App* app : program.get_subcommands()) {
    absl::StrAppend(&invocation, " ", app->get_name());
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("%s (see `%s --help`)", cause, invocation));
}

}  // namespace

absl::StatusOr<Command> ParseArguments(int argc, const char* const* argv) {
  CLI::App program("Berth: use GPUs by message", "berth");
  program.set_version_flag("--version", "berth " BERTH_VERSION);
  program.require_subcommand(0, 1);
  // Leftovers are reported below, quoted like any other input.
  program.allow_extras();

  DevicesCommand devices;
  ReplayCommand replay;
  SimulateCommand simulate;
  GenerateCommand generate;
  const CLI::App* devices_app = AddDevices(program, devices);
  const CLI::App* replay_app = AddReplay(program, replay);
  const CLI::App* simulate_app = AddSimulate(program, simulate);
  const CLI::App* generate_app = AddGenerate(program, generate);
  program.footer("Example:\n  berth generate | berth replay -");

  try {
    program.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return PrintCommand{program.help()};
  } catch (const CLI::CallForVersion& version) {
    return PrintCommand{absl::StrCat(version.what(), "\n")};
  } catch (const CLI::ParseError& error) {
    return UsageError(program, error.what());
  }
  for (const std::string& extra : program.remaining(/*recurse=*/true)) {
    if (extra == "--") continue;
    return UsageError(
        program, absl::StrCat("unexpected argument ", workload::Quote(extra)));
  }

  if (devices_app->parsed()) return devices;
  if (replay_app->parsed()) return replay;
  if (simulate_app->parsed()) return simulate;
  if (generate_app->parsed()) return generate;
  return UsageError(program, "a command is required");
}

}  // namespace berth::cli
