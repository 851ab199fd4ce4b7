#include "cluster/transport/address.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace berth::cluster {
namespace {

constexpr size_t kLongestHost = 253;

bool IsHostCharacter(char c) {
  return absl::ascii_isalnum(c) || absl::StrContains(".-_:%", c);
}

}  // namespace

absl::StatusOr<HostPort> HostPort::Parse(absl::string_view text,
                                         uint16_t default_port) {
  const auto refuse = [text](absl::string_view why) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "\"%s\" is not an address such as node7:7411, :7411 or [::1]:7411: %s",
        absl::Utf8SafeCHexEscape(text.substr(0, kLongestHost)), why));
  };
  absl::string_view rest = absl::StripAsciiWhitespace(text);
  if (rest.empty()) return refuse("it is empty");
  const bool in_brackets = absl::ConsumePrefix(&rest, "[");
  const absl::string_view host =
      rest.substr(0, rest.find(in_brackets ? ']' : ':'));
  rest.remove_prefix(host.size());
  if (in_brackets && !absl::ConsumePrefix(&rest, "]")) {
    return refuse("the bracket is not closed");
  }
  if (host.size() > kLongestHost ||
      !std::ranges::all_of(host, IsHostCharacter)) {
    return refuse("no host has that name");
  }
  // getaddrinfo would read "7411" as an IPv4 address, and "0" as 0.0.0.0.
  if (!host.empty() && std::ranges::all_of(host, absl::ascii_isdigit)) {
    return refuse("a port needs a colon before it");
  }

  HostPort address = {.port = default_port};
  if (!host.empty()) address.host = absl::AsciiStrToLower(host);
  if (rest.empty()) return address;
  if (absl::ConsumePrefix(&rest, ":")) {
    const auto [end, error] =
        std::from_chars(rest.begin(), rest.end(), address.port);
    if (error == std::errc() && end == rest.end()) return address;
  }
  return refuse("the port must be a number from 0 to 65535");
}

std::string HostPort::ToString() const {
  return absl::StrContains(host, ':') ? absl::StrFormat("[%s]:%d", host, port)
                                      : absl::StrFormat("%s:%d", host, port);
}

}  // namespace berth::cluster
