#include "bench/frozen_page.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>

#include "core/host_limits.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

// For the signal handler, which may make only plain system calls.
std::atomic<void*> frozen_page = nullptr;
std::atomic<size_t> frozen_page_bytes = 0;
std::array<int, 2> thaw_pipe = {};

void* PageOf(const void* address, size_t bytes) {
  return reinterpret_cast<void*>(
      internal::RoundDown(reinterpret_cast<uintptr_t>(address), bytes));
}

// Blocks until the pipe is closed. Returning retries the faulting instruction.
void OnFault(int number, siginfo_t* fault, void* /*context*/) {
  if (PageOf(fault->si_addr, frozen_page_bytes) != frozen_page) {
    std::signal(number, SIG_DFL);
    return;
  }
  char nothing = 0;
  while (read(thaw_pipe[0], &nothing, 1) < 0) {
  }
}

}  // namespace

FrozenPage::FrozenPage(const std::byte* address)
    : page_(PageOf(address, internal::HostPageBytes())) {
  frozen_page = page_;
  frozen_page_bytes = internal::HostPageBytes();
  struct sigaction action = {};
  action.sa_sigaction = OnFault;
  action.sa_flags = SA_SIGINFO;
  BERTH_CHECK(pipe(thaw_pipe.data()) == 0);
  BERTH_CHECK(sigaction(SIGSEGV, &action, nullptr) == 0);
  BERTH_CHECK(mprotect(page_, frozen_page_bytes, PROT_NONE) == 0);
}

// The handler and the read end stay, for a thread that has only just faulted.
FrozenPage::~FrozenPage() {
  BERTH_CHECK(mprotect(page_, frozen_page_bytes, PROT_READ | PROT_WRITE) == 0);
  close(thaw_pipe[1]);
}

}  // namespace berth::bench
