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
#include "cli/cluster_arguments.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "workload/payload.h"
#include "workload/traces/number.h"
#include "workload/traces/text.h"

namespace berth::cli {
namespace {

// The limit on --nodes and on --placers. The simulator limits their product.
constexpr uint64_t kMaxNodesOrPlacers = 100'000;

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
  const CLI::App* devices_app = AddDevices(program, devices);
  const CLI::App* replay_app = AddReplay(program, replay);
  const CLI::App* simulate_app = AddSimulate(program, simulate);
  const CLI::App* generate_app = AddGenerate(program, generate);
  const CLI::App* bench_app = AddBench(program, bench);
  const CLI::App* load_app = AddLoadCommand(program, load);
  ClusterArguments cluster(program);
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
  if (std::optional<Command> command = cluster.Parsed())
    return *std::move(command);
  return UsageError(program, "a command is required");
}

}  // namespace berth::cli
