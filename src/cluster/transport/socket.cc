#include "cluster/transport/socket.h"

#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <memory>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "core/descriptors.h"
#include "core/status_macros.h"

namespace berth::cluster {
namespace {

// How often ConnectTo calls `should_give_up` while it waits.
constexpr int kPollMilliseconds = 50;

// Resolves the host and tries each of its addresses. Returns the first socket
// for which `prepare` gives 0 instead of an errno.
absl::StatusOr<FileDescriptor> Open(
    const HostPort& address,
    absl::FunctionRef<int(int, const addrinfo&)> prepare) {
  addrinfo hints = {};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = AI_NUMERICSERV;
  addrinfo* first = nullptr;
  if (const int error =
          getaddrinfo(address.host.c_str(), absl::StrCat(address.port).c_str(),
                      &hints, &first)) {
    // With no file descriptor left, getaddrinfo says that the host is unknown.
    BERTH_RETURN_IF_ERROR(internal::CheckDescriptorsLeft(1));
    return absl::UnavailableError(gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(first,
                                                            freeaddrinfo);
  int error = 0;
  for (const addrinfo* next = first; next != nullptr; next = next->ai_next) {
    FileDescriptor opened(
        socket(next->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    error = opened.get() < 0 ? errno : prepare(opened.get(), *next);
    if (error == 0) return opened;
  }
  BERTH_RETURN_IF_ERROR(internal::CheckDescriptorError(error));
  return absl::UnavailableError(std::generic_category().message(error));
}

}  // namespace

absl::StatusOr<FileDescriptor> ListenOn(const HostPort& address) {
  return Open(address, [](int socket, const addrinfo& where) {
    // SO_REUSEADDR lets a restarted node bind its port again at once.
    const int on = 1;
    const bool listens =
        setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
        bind(socket, where.ai_addr, where.ai_addrlen) == 0 &&
        listen(socket, SOMAXCONN) == 0;
    return listens ? 0 : errno;
  });
}

absl::StatusOr<FileDescriptor> ConnectTo(
    const HostPort& address, absl::FunctionRef<bool()> should_give_up) {
  return Open(address, [should_give_up](int socket, const addrinfo& where) {
    if (connect(socket, where.ai_addr, where.ai_addrlen) == 0) return 0;
    if (errno != EINPROGRESS) return errno;
    pollfd wanted = {socket, POLLOUT, 0};
    while (poll(&wanted, 1, kPollMilliseconds) <= 0) {
      if (should_give_up()) return ETIMEDOUT;
    }
    int error = 0;
    socklen_t size = sizeof(error);
    return getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error
                                                                        : errno;
  });
}

}  // namespace berth::cluster
