#include "bench/host_cost/write_trace.h"

#include <Zydis/Zydis.h>
#include <ucontext.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstddef>
#include <span>

#include "absl/strings/str_cat.h"

namespace berth::bench {
namespace {

constexpr uintptr_t kCacheLineBytes = 64;
// With this bit of RFLAGS set, the CPU traps after each instruction.
constexpr greg_t kTrapFlag = 0x100;
// A signal handler cannot allocate, so the room is reserved beforehand.
constexpr size_t kMaxWrites = size_t{1} << 20;

struct WriteRecorder {
  ZydisDecoder decoder = {};
  std::vector<MemoryWrite> writes;
};

// Null while the thread is not being traced.
thread_local std::atomic<WriteRecorder*> current_trace = nullptr;

uintptr_t ValueOf(ZydisRegister name, const mcontext_t& registers) {
  // In the order of Zydis's ZYDIS_REGISTER_RAX to ZYDIS_REGISTER_R15.
  static constexpr std::array kSlots = {
      REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
      REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
  if (name < ZYDIS_REGISTER_RAX || name > ZYDIS_REGISTER_R15) return 0;
  return registers.gregs[kSlots[name - ZYDIS_REGISTER_RAX]];
}

uintptr_t AddressOf(const ZydisDecodedOperandMem& operand,
                    const mcontext_t& registers, uintptr_t next_instruction) {
  uintptr_t address = operand.base == ZYDIS_REGISTER_RIP
                          ? next_instruction
                          : ValueOf(operand.base, registers);
  if (operand.segment == ZYDIS_REGISTER_FS) {
    address += reinterpret_cast<uintptr_t>(__builtin_thread_pointer());
  }
  return address + ValueOf(operand.index, registers) * operand.scale +
         operand.disp.value;
}

// Records what the instruction that is about to run will write.
void RecordNextInstruction(const mcontext_t& registers, WriteRecorder& trace) {
  const uintptr_t address = registers.gregs[REG_RIP];
  ZydisDecodedInstruction instruction;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands;
  if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(
          &trace.decoder, reinterpret_cast<const void*>(address),
          ZYDIS_MAX_INSTRUCTION_LENGTH, &instruction, operands.data()))) {
    return;
  }
  // An exchange with memory is locked even without the prefix.
  const bool atomic = (instruction.attributes & ZYDIS_ATTRIB_HAS_LOCK) != 0 ||
                      instruction.mnemonic == ZYDIS_MNEMONIC_XCHG;
  for (const ZydisDecodedOperand& operand :
       std::span(operands.data(), instruction.operand_count)) {
    if (operand.type != ZYDIS_OPERAND_TYPE_MEMORY ||
        (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) == 0 ||
        trace.writes.size() == kMaxWrites) {
      continue;
    }
    const uintptr_t target =
        AddressOf(operand.mem, registers, address + instruction.length);
    trace.writes.push_back({address, target / kCacheLineBytes, atomic});
  }
}

void OnTrap(int /*signal*/, siginfo_t* /*info*/, void* context) {
  mcontext_t& registers = static_cast<ucontext_t*>(context)->uc_mcontext;
  if (WriteRecorder* const trace = current_trace) {
    RecordNextInstruction(registers, *trace);
    registers.gregs[REG_EFL] |= kTrapFlag;
  } else {
    registers.gregs[REG_EFL] &= ~kTrapFlag;
  }
}

}  // namespace

absl::StatusOr<std::vector<MemoryWrite>> TraceWrites(
    const std::function<void()>& work) {
  struct sigaction action = {};
  action.sa_sigaction = OnTrap;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGTRAP, &action, nullptr);

  WriteRecorder trace;
  ZydisDecoderInit(&trace.decoder, ZYDIS_MACHINE_MODE_LONG_64,
                   ZYDIS_STACK_WIDTH_64);
  trace.writes.reserve(kMaxWrites);
  current_trace = &trace;
  raise(SIGTRAP);
  work();
  current_trace = nullptr;
  if (trace.writes.size() == kMaxWrites) {
    return absl::OutOfRangeError(
        absl::StrCat("the traced work made over ", kMaxWrites, " writes"));
  }
  return std::move(trace.writes);
}

}  // namespace berth::bench
