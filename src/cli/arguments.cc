#include <CLI/CLI.hpp>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "cli/commands.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "workload/payload.h"
#include "workload/traces/number.h"
#include "workload/traces/text.h"

namespace berth::cli {
namespace {

// The limit on --nodes and on --placers. The simulator limits their product.
constexpr uint64_t kMaxNodesOrPlacers = 100'000;

// Parses a flag's value. Takes the flag's name, for errors, and the text.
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

absl::StatusOr<absl::Duration> Interval(absl::string_view name,
                                        absl::string_view text) {
  BERTH_ASSIGN_OR_RETURN(const absl::Duration interval, Duration(name, text));
  if (interval >= absl::Milliseconds(10) && interval <= absl::Hours(24))
    return interval;
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s must be from 10ms to 24h, not %s", name, workload::Quote(text)));
}

// Parses values that are separated by commas.
template <typename T>
Parser<std::vector<T>> ListOf(Parser<T> parse) {
  return [parse = std::move(parse)](
             absl::string_view name,
             absl::string_view text) -> absl::StatusOr<std::vector<T>> {
    std::vector<T> values;
    for (const absl::string_view one : absl::StrSplit(text, ',')) {
      BERTH_ASSIGN_OR_RETURN(values.emplace_back(),
                             parse(name, absl::StripAsciiWhitespace(one)));
    }
    return values;
  };
}

absl::StatusOr<ShardFlag> RankWorldAndAxis(absl::string_view name,
                                           absl::string_view text) {
  using Halves = std::pair<absl::string_view, absl::string_view>;
  const Halves rank = absl::StrSplit(text, absl::MaxSplits('/', 1));
  const Halves world = absl::StrSplit(rank.second, absl::MaxSplits(':', 1));
  ShardFlag shard;
  if (absl::SimpleAtoi(rank.first, &shard.rank) &&
      absl::SimpleAtoi(world.first, &shard.world_size) &&
      absl::SimpleAtoi(world.second, &shard.axis) && shard.rank >= 0 &&
      shard.rank < shard.world_size) {
    return shard;
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("%s must be RANK/WORLD:AXIS, such as 0/8:1, with RANK "
                      "from 0 to WORLD - 1, "
                      "not %s",
                      name, workload::Quote(text)));
}

std::string MicrosecondsText(workload::Nanos time) {
  return absl::StrCat(std::chrono::duration<double, std::micro>(time).count());
}

// Adds a flag that is parsed by `parse`, since CLI11 would read "010" as 8.
template <typename T>
CLI::Option* AddFlag(CLI::App& app, const std::string& name, T& value,
                     const Parser<T>& parse, const std::string& help) {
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
                     const Parser<absl::Duration>& parse = Duration) {
  return AddFlag(app, name, time, parse, help)
      ->type_name("TIME")
      ->default_str(absl::FormatDuration(time));
}

// Adds a string flag. `text` stays unset unless the flag is given.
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

// Adds the flags for connecting to a cluster. Returns the --connect option.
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

void AddSharedFlags(CLI::App& app, SharedFlags& flags) {
  CLI::Option* devices = AddDevicesFlag(app, flags.service);
  AddConnectFlags(app, flags.connect)->excludes(devices);
  app.add_option("--policy", flags.service.policy, "How to choose a device")
      ->type_name("NAME")
      ->capture_default_str();
  AddJsonFlag(app, flags.json);
}

void AddTokenFlags(CLI::App& app, workload::TokenModel& tokens) {
  const std::string group = "Assumptions for traces that count tokens";
  AddSize(app, "--bytes-per-token", tokens.bytes_per_token,
          "Memory for each token")
      ->group(group);
  AddCount(app, "--block-tokens", tokens.block_tokens, UINT32_MAX,
           "Round tokens up to a multiple of this")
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

void AddTrace(CLI::App& app, std::string& path, std::string& columns) {
  app.add_option(
         "TRACE", path,
         "A trace in a known format, or a table with --columns; - is stdin")
      ->type_name("")
      ->required();
  app.add_option("--columns", columns,
                 "Which columns a table has, as "
                 "in\narrival=start:ms,size=memory:MiB,duration=held:s")
      ->type_name("FIELD=COLUMN[:UNIT],...");
}

void AddSeed(CLI::App& app, uint64_t& seed, const std::string& help) {
  AddFlag<uint64_t>(app, "--seed", seed, workload::ParseCount, help)
      ->type_name("S")
      ->default_str(absl::StrCat(seed));
}

void AddSweepFlags(CLI::App& app, SweepOptions& options) {
  const std::string group = "Settings; lists give a run for each combination";
  AddFlag(app, "--load-factor", options.load_factors, ListOf<double>(Factor),
          "Requests arrive this many times as fast")
      ->type_name("X,...")
      ->default_str("1")
      ->group(group);
  AddFlag(app, "--snapshot-delay", options.snapshot_delays,
          ListOf<absl::Duration>(Duration),
          "How late the devices' reports reach placement")
      ->type_name("TIME,...")
      ->default_str("0")
      ->group(group);
  AddFlag(app, "--wait", options.waits, ListOf<absl::Duration>(Duration),
          "How long a request may wait, in trace time")
      ->type_name("TIME,...")
      ->default_str("0")
      ->group(group);
  AddFlag(app, "--seed", options.seeds, ListOf<uint64_t>(workload::ParseCount),
          "For policies that draw random numbers")
      ->type_name("S,...")
      ->default_str("1")
      ->group(group);
}

// Adds the flags for simulating a cluster. Returns the --nodes option.
CLI::Option* AddClusterFlags(CLI::App& app, SimulateCommand& command) {
  const std::string group = "A cluster";
  CLI::Option* nodes =
      AddFlag<uint64_t>(app, "--nodes", command.nodes,
                        CountBetween(1, kMaxNodesOrPlacers),
                        "How many machines, each with --devices")
          ->type_name("N")
          ->group(group);
  AddFlag<std::vector<uint64_t>>(app, "--placers", command.placers,
                                 ListOf(CountBetween(1, kMaxNodesOrPlacers)),
                                 "Independent clients; a run for each number")
      ->type_name("N,...")
      ->default_str("1")
      ->needs(nodes)
      ->group(group);
  AddTime(app, "--latency", command.latency, "Of a message, one way")
      ->needs(nodes)
      ->group(group);
  return nodes;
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
  AddTrace(*app, command.path, command.columns);
  AddSharedFlags(*app, command.shared);
  AddFlag<uint64_t>(*app, "--payload", command.options.payload_bytes, SizeOrAll,
                    "Bytes to check in each buffer, half at each end")
      ->type_name("SIZE|all")
      ->default_str(internal::FormatSize(command.options.payload_bytes));
  CLI::Option* speed = AddFlag<std::optional<double>>(
                           *app, "--speed", command.options.speed, Factor,
                           "Keep to the trace's times, this many times as fast")
                           ->type_name("X");
  AddCount(*app, "--clients", command.options.clients, workload::kMaxClients,
           "Threads that share the requests");
  AddTime(*app, "--wait", command.options.wait,
          "How long a request may wait, in trace time")
      ->needs(speed);
  AddSeed(*app, command.shared.service.policy_seed,
          "For policies that draw random numbers");
  AddTokenFlags(*app, command.tokens);
  return app;
}

CLI::App* AddSimulate(CLI::App& program, SimulateCommand& command) {
  CLI::App* app = program.add_subcommand(
      "simulate", "Compare placement policies on a trace, in virtual time");
  app->footer(
      "Example:\n  berth simulate trace.csv --devices cpu=4x192MiB --report "
      "out.html");
  SweepOptions& options = command.options;
  AddTrace(*app, command.path, options.columns);
  app->add_option("--devices", options.devices,
                  "A list with sizes; no hardware is opened")
      ->type_name("LIST")
      ->capture_default_str();
  AddText(*app, "--policy", command.policies,
          absl::StrCat("Some of these; the default is all:\n",
                       SimulateCommand::kAllPolicies, "\nWith --nodes it is ",
                       SimulateCommand::kClusterPolicies))
      ->type_name("NAME,...");
  AddSweepFlags(*app, options);
  CLI::Option* json = AddJsonFlag(*app, command.json);
  app->add_flag("--csv", command.csv, "Print a row for each run")
      ->excludes(json);
  CLI::Option* nodes = AddClusterFlags(*app, command);
  const auto add_output = [&](const char* name, std::string& path,
                              const char* type, const char* help) {
    app->add_option(name, path, help)
        ->type_name(type)
        ->excludes(nodes)
        ->check([](const std::string& given) {
          return given.empty() ? "the path is empty" : "";
        });
  };
  add_output("--report", options.report_path, "FILE.html",
             "Also write a page with charts");
  add_output("--timeline", options.timeline_path, "FILE.csv",
             "Also write each device's load over time");
  add_output("--decisions", options.decisions_path, "FILE.csv",
             "Also write each request's device and wait");
  AddTokenFlags(*app, command.tokens);
  return app;
}

CLI::App* AddGenerate(CLI::App& program, GenerateCommand& command) {
  CLI::App* app = program.add_subcommand(
      "generate", "Write a synthetic trace to standard output");
  app->footer("Example:\n  berth generate --requests 500 --seed 7 > trace.csv");
  AddCount(*app, "--requests", command.options.requests,
           workload::kMaxGeneratedRequests, "How many requests");
  AddSeed(*app, command.options.seed, "The same seed gives the same trace");
  return app;
}

CLI::App* AddBench(CLI::App& program, BenchCommand& command) {
  CLI::App* app = program.add_subcommand(
      "bench", "Time copies between the host and each device");
  app->footer("Example:\n  berth bench --small 64KiB --repeats 3");
  BenchOptions& options = command.options;
  AddDevicesFlag(*app, command.service);
  AddSize(*app, "--bulk", options.bulk_bytes, "Of a large copy");
  AddSize(*app, "--small", options.small_bytes, "Of each small copy");
  AddCount(*app, "--repeats", options.repeats, 1000, "Timed runs of each case");
  AddJsonFlag(*app, command.json);
  return app;
}

CLI::App* AddLoadCommand(CLI::App& program, LoadCommand& command) {
  CLI::App* app = program.add_subcommand(
      "load", "Load a safetensors or GGUF checkpoint onto the devices");
  app->footer("Example:\n  berth load models/gpt2 --shard 0/2:1 --checksums");
  app->add_option("PATH", command.path,
                  "A .safetensors, .safetensors.index.json or .gguf file, or a "
                  "folder with one")
      ->type_name("")
      ->required();
  AddDevicesFlag(*app, command.service);
  AddFlag<std::optional<ShardFlag>>(*app, "--shard", command.shard,
                                    RankWorldAndAxis,
                                    "Slice every tensor that has that axis")
      ->type_name("RANK/WORLD:AXIS");
  app->add_flag("--split", command.split,
                "Use several devices if the model fits on none");
  app->add_flag("--checksums", command.checksums,
                "Download each tensor, and print its SHA-256");
  AddJsonFlag(*app, command.json);
  return app;
}

CLI::App* AddCerts(CLI::App& program, CertsCommand& command) {
  CLI::App* app =
      program.add_subcommand("certs", "Make the certificates of a new cluster");
  app->footer("Example:\n  berth certs certs --days 90");
  app->add_option("FOLDER", command.folder,
                  "Where to write them; no file is replaced")
      ->type_name("")
      ->required();
  AddCount(*app, "--days", command.days, 36500, "How long they are valid");
  return app;
}

CLI::App* AddServe(CLI::App& program, ServeCommand& command) {
  CLI::App* app = program.add_subcommand(
      "serve", "Offer this machine's devices to clients");
  app->footer(
      "Example:\n  berth serve --certs certs --devices cpu=4x2GiB --listen "
      ":7411");
  NodeOptions& options = command.options;
  AddCertsFlag(*app, command.certs)->required();
  AddDevicesFlag(*app, options.service);
  app->add_option("--listen", options.address,
                  "Without a host, loopback; port 0 takes a free one")
      ->type_name("[HOST]:PORT")
      ->capture_default_str();
  AddTime(*app, "--lease", options.lease,
          "Free the buffers of a client that is silent for this long");
  AddJsonFlag(*app, command.json);
  return app;
}

CLI::App* AddTop(CLI::App& program, TopCommand& command) {
  CLI::App* app = program.add_subcommand("top", "Watch the load on some nodes");
  app->footer("Example:\n  berth top --connect gpu1,gpu2 --certs certs");
  AddConnectFlags(*app, command.connect)->required();
  AddTime(*app, "--interval", command.interval, "Between views", Interval);
  AddFlag<uint64_t>(*app, "--count", command.count, CountBetween(1, INT64_MAX),
                    "Stop after this many views")
      ->type_name("N");
  app->add_flag("--json", command.json, "Print each view as a line of JSON");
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
  // Unknown arguments are reported below, quoted like any other input.
  program.allow_extras();

  DevicesCommand devices;
  ReplayCommand replay;
  SimulateCommand simulate;
  GenerateCommand generate;
  BenchCommand bench;
  LoadCommand load;
  CertsCommand certs;
  ServeCommand serve;
  TopCommand top;
  const CLI::App* devices_app = AddDevices(program, devices);
  const CLI::App* replay_app = AddReplay(program, replay);
  const CLI::App* simulate_app = AddSimulate(program, simulate);
  const CLI::App* generate_app = AddGenerate(program, generate);
  const CLI::App* bench_app = AddBench(program, bench);
  const CLI::App* load_app = AddLoadCommand(program, load);
  const CLI::App* certs_app = AddCerts(program, certs);
  const CLI::App* serve_app = AddServe(program, serve);
  const CLI::App* top_app = AddTop(program, top);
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
    return UsageError(program, absl::StrCat(program.get_subcommands().empty()
                                                ? "unknown command "
                                                : "unexpected argument ",
                                            workload::Quote(extra)));
  }

  if (devices_app->parsed()) return devices;
  if (replay_app->parsed()) return replay;
  if (simulate_app->parsed()) return simulate;
  if (generate_app->parsed()) return generate;
  if (bench_app->parsed()) return bench;
  if (load_app->parsed()) return load;
  if (certs_app->parsed()) return certs;
  if (serve_app->parsed()) return serve;
  if (top_app->parsed()) return top;
  return UsageError(program, "a command is required");
}

}  // namespace berth::cli
