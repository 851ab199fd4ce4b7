#include "cli/cluster_arguments.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/config_file.h"
#include "cli/flags.h"
#include "workload/traces/text.h"

namespace berth::cli {
namespace {

using cluster::Applicant;
using Quotas = std::map<std::string, uint64_t>;

absl::StatusOr<absl::Duration> Interval(absl::string_view name,
                                        absl::string_view text) {
  BERTH_ASSIGN_OR_RETURN(const absl::Duration interval, Duration(name, text));
  if (interval >= absl::Milliseconds(10) && interval <= absl::Hours(24))
    return interval;
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s must be from 10ms to 24h, not %s", name, workload::Quote(text)));
}

absl::StatusOr<HolderColumn> HolderColumnNamed(absl::string_view name,
                                               absl::string_view text) {
  for (const HolderColumn& column : kHolderColumns) {
    if (text == column.name) return column;
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("%s takes client, tenant and label, not %s", name,
                      workload::Quote(text)));
}

// Whether `tenant` is more likely a typing mistake than a name. Its quota would
// apply to nobody, and leave the intended tenant without a limit.
bool IsMistyped(absl::string_view tenant) {
  constexpr std::array kMarks = {"=", "*", "\u00A0", "\u2018", "\u201C"};
  return tenant.empty() || std::ranges::any_of(kMarks, [&](const char* mark) {
           return absl::StrContains(tenant, mark);
         });
}

// Adds TENANT=SIZE to `quotas`.
void AddQuota(const std::string& text, Quotas& quotas) {
  const size_t equals = text.rfind('=');
  const std::string tenant(
      absl::StripAsciiWhitespace(absl::string_view(text).substr(0, equals)));
  if (equals == std::string::npos || IsMistyped(tenant)) {
    throw CLI::ValidationError{absl::StrCat(
        "a quota must be one TENANT=SIZE, with no wildcard, curly quote or "
        "no-break space, not ",
        workload::Quote(text))};
  }
  const std::string name =
      absl::StrCat("the quota of ", workload::Quote(tenant));
  const uint64_t bytes = ValueOrUsageError(Size(name, text.substr(equals + 1)));
  if (!quotas.emplace(tenant, bytes).second)
    throw CLI::ValidationError{absl::StrCat(name, " is given twice")};
}

// Gives each flag that is not on the command line its value from the file.
void ApplyConfig(const std::string& path, const std::vector<Setting>& settings,
                 CLI::App& app, ServeCommand& command) {
  Quotas quotas;
  std::set<std::string> seen;
  for (const auto& [section, name, value] : settings) {
    CLI::Option* const flag = app.get_option_no_throw(absl::StrCat("--", name));
    if (name == "quota" && (section.empty() || section == "quota")) {
      AddQuota(value, quotas);
      continue;
    }
    if (section == "quota" && flag != nullptr) {
      throw CLI::ValidationError{
          absl::StrFormat("the setting %s must come before [quota]; for a "
                          "tenant of that name, write `quota = %s=SIZE` there",
                          name, name)};
    }
    if (section == "quota") {
      AddQuota(absl::StrCat(name, "=", value), quotas);
      continue;
    }
    if (!section.empty()) {
      throw CLI::ValidationError{absl::StrCat(
          "the only section is [quota], not ", workload::Quote(section))};
    }
    if (flag == nullptr || !flag->get_configurable()) {
      throw CLI::ValidationError{
          absl::StrCat("there is no setting ", workload::Quote(name))};
    }
    if (!seen.insert(name).second)
      throw CLI::ValidationError{absl::StrCat(name, " is given twice")};
    if (!flag->empty()) continue;
    flag->add_result(
        name == "certs"
            ? (std::filesystem::path(path).parent_path() / value).string()
            : value);
    flag->run_callback();
  }
  command.options.service.tenant_quotas.merge(quotas);
}

void AddCerts(CLI::App& program, CertsCommand& command) {
  CLI::App* app =
      program.add_subcommand("certs", "Make an authority, or a certificate");
  app->footer(
      "With FOLDER alone, makes one certificate for a trial cluster to "
      "share.\n\n"
      "Example:\n  berth certs ca --new-authority\n"
      "  berth certs gpu1 --authority ca --node gpu1,10.0.0.1\n"
      "  berth certs search --authority ca --client search");
  app->add_option("FOLDER", command.folder,
                  "Where to write them; no file is replaced")
      ->type_name("")
      ->required();
  CLI::Option* authority =
      app->add_option("--authority", command.authority,
                      "The folder of the authority that signs")
          ->type_name("FOLDER");
  app->add_flag("--new-authority", command.new_authority,
                "Make an authority; keep its folder secret")
      ->excludes(authority);
  const auto add_role = [&](const char* name, Applicant::Role role,
                            const char* type, const char* help) {
    const auto store = [&command, role](const std::string& text) {
      if (command.applicant)
        throw CLI::ValidationError{
            "give only one of --node, --client and --operator"};
      command.applicant = Applicant{role, {text}};
      if (role == Applicant::Role::kNode)
        command.applicant->names =
            absl::StrSplit(text, absl::ByAnyChar(", "), absl::SkipEmpty());
    };
    app->add_option_function<std::string>(name, store, help)
        ->type_name(type)
        ->needs(authority);
  };
  add_role("--node", Applicant::Role::kNode, "HOST,...",
           "For a node that clients dial by these names");
  add_role("--client", Applicant::Role::kClient, "NAME",
           "For a client; the name is its tenant");
  add_role("--operator", Applicant::Role::kOperator, "NAME",
           "For a client that may also drain nodes");
  AddFlag<std::optional<uint64_t>>(
      *app, "--days", command.days, CountBetween(1, 36500),
      "How long it is valid: 365, or 3650 for an authority")
      ->type_name("N");
  app->callback([authority, &command] {
    if (!authority->empty() && !command.applicant)
      throw CLI::ValidationError{
          "--authority requires --node, --client or --operator"};
  });
}

void AddRevoke(CLI::App& program, RevokeCommand& command) {
  CLI::App* app = program.add_subcommand(
      "revoke", "Add certificates to an authority's revocation list");
  app->footer("Example:\n  berth revoke search --authority ca");
  app->add_option("NAME", command.name,
                  "A client, an operator, a node's host, or a serial number")
      ->type_name("")
      ->required();
  app->add_option("--authority", command.authority,
                  "The folder of the authority that signed them")
      ->type_name("FOLDER")
      ->required();
}

void AddServe(CLI::App& program, ServeCommand& command,
              std::optional<std::string>& config_path) {
  CLI::App* app = program.add_subcommand(
      "serve", "Offer this machine's devices to clients");
  app->footer(
      "Example:\n  berth serve --certs certs --devices cpu=4x2GiB --listen "
      ":7411");
  NodeOptions& options = command.options;
  AddText(*app, "--config", config_path,
          "Lines of FLAG = VALUE, and a [quota] section")
      ->type_name("FILE")
      ->configurable(false);
  CLI::Option* certs = AddCertsFlag(*app, command.certs);
  AddDevicesFlag(*app, options.service);
  app->add_option("--listen", options.address,
                  "Without a host, loopback; port 0 takes a free one")
      ->type_name("[HOST]:PORT")
      ->capture_default_str();
  AddText(*app, "--metrics", command.metrics,
          "Where to serve /metrics and /healthz; the default\nis loopback, at "
          "--listen's port plus 1000")
      ->type_name("[HOST]:PORT|off");
  app->add_option_function<std::vector<std::string>>(
         "--quota",
         [&options](const std::vector<std::string>& quotas) {
           for (const std::string& quota : quotas)
             AddQuota(quota, options.service.tenant_quotas);
         },
         "The most that a tenant may hold on this node")
      ->type_name("TENANT=SIZE");
  AddSize(*app, "--headroom", options.service.headroom_bytes,
          "Memory to leave free on each device");
  app->add_option("--policy", options.service.policy,
                  "How this node chooses the devices of a group")
      ->type_name("NAME")
      ->capture_default_str();
  AddTime(*app, "--lease", options.lease,
          "Free the buffers of a client that is silent for this long");
  AddTime(*app, "--grace", command.grace,
          "How long SIGTERM waits for clients to move away");
  AddJsonFlag(*app, command.json)->configurable(false);
  app->callback([app, certs, &command, &config_path] {
    if (config_path) {
      const std::vector<Setting> settings =
          ValueOrUsageError(ReadConfigFile(*config_path));
      try {
        ApplyConfig(*config_path, settings, *app, command);
      } catch (const CLI::ParseError& error) {
        throw CLI::ValidationError{*config_path, error.what()};
      }
    }
    if (certs->empty()) throw CLI::RequiredError{"--certs"};
  });
}

void AddTop(CLI::App& program, TopCommand& command) {
  CLI::App* app = program.add_subcommand("top", "Watch the load on some nodes");
  app->footer("Example:\n  berth top --connect gpu1,gpu2 --certs certs");
  AddConnectFlags(*app, command.connect)->required();
  AddTime(*app, "--interval", command.interval, "Between views", Interval);
  AddFlag<uint64_t>(*app, "--count", command.count, CountBetween(1, INT64_MAX),
                    "Stop after this many views")
      ->type_name("N");
  app->add_flag("--json", command.json, "Print each view as a line of JSON");
}

void AddHolders(CLI::App& program, HoldersCommand& command) {
  CLI::App* app = program.add_subcommand(
      "holders", "Show who holds the memory of some nodes");
  app->footer(
      "Example:\n  berth holders --connect gpu1,gpu2 --certs certs --by "
      "tenant");
  AddConnectFlags(*app, command.connect)->required();
  AddFlag(*app, "--by", command.by, ListOf<HolderColumn>(HolderColumnNamed),
          "Add up by some of client, tenant and label")
      ->type_name("COLUMN,...");
  AddJsonFlag(*app, command.json);
}

void AddTargetFlags(CLI::App& app, TargetFlags& flags) {
  AddConnectFlags(app, flags.connect)->required();
  AddFlag<std::optional<uint64_t>>(
      app, "--device", flags.device, CountBetween(0, INT32_MAX),
      "Only this one, as `berth top` numbers it with\nthe same --connect")
      ->type_name("N");
}

void AddDrain(CLI::App& program, DrainCommand& command) {
  CLI::App* app = program.add_subcommand(
      "drain", "Have clients move their buffers off a node or device");
  app->footer("Example:\n  berth drain --connect gpu1 --certs certs --wait 5m");
  AddTargetFlags(*app, command.target);
  AddTime(*app, "--wait", command.wait, "How long to wait for it to be empty");
}

void AddResume(CLI::App& program, ResumeCommand& command) {
  CLI::App* app = program.add_subcommand(
      "resume", "Let a drained node or device take allocations again");
  app->footer(
      "Example:\n  berth resume --connect gpu1 --certs certs --device 2");
  AddTargetFlags(*app, command.target);
}

}  // namespace

ClusterArguments::ClusterArguments(CLI::App& program) : program_(program) {
  AddCerts(program, certs_);
  AddRevoke(program, revoke_);
  AddServe(program, serve_, config_path_);
  AddTop(program, top_);
  AddHolders(program, holders_);
  AddDrain(program, drain_);
  AddResume(program, resume_);
}

std::optional<Command> ClusterArguments::Parsed() const {
  if (program_.got_subcommand("certs")) return certs_;
  if (program_.got_subcommand("revoke")) return revoke_;
  if (program_.got_subcommand("serve")) return serve_;
  if (program_.got_subcommand("top")) return top_;
  if (program_.got_subcommand("holders")) return holders_;
  if (program_.got_subcommand("drain")) return drain_;
  if (program_.got_subcommand("resume")) return resume_;
  return std::nullopt;
}

}  // namespace berth::cli
