#ifndef BERTH_BACKEND_CPU_CPU_MEMORY_H_
#define BERTH_BACKEND_CPU_CPU_MEMORY_H_

#include <memory>

#include "backend/backend.h"

namespace berth::internal::cpu {

// Host memory that is committed only when touched, and by default in small
// pages, so devices can be far larger than the machine.
std::shared_ptr<MemorySource> MakeMemorySource();

// Whether this process may call memfd_create, which shareable memory needs.
bool HasMemoryFiles();

}  // namespace berth::internal::cpu

#endif  // BERTH_BACKEND_CPU_CPU_MEMORY_H_
