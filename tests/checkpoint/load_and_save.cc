// Loads a checkpoint and saves it as safetensors, for against_packages.py.

#include <iostream>

#include "berth/checkpoint.h"
#include "core/status_macros.h"

namespace {

absl::Status LoadAndSave(const char* from, const char* to) {
  BERTH_ASSIGN_OR_RETURN(const auto service,
                         berth::Service::Start({.devices = "cpu"}));
  BERTH_ASSIGN_OR_RETURN(const auto checkpoint, berth::Checkpoint::Open(from));
  BERTH_ASSIGN_OR_RETURN(const auto model, checkpoint.Load(service).Get());
  return berth::SaveCheckpoint(service, to, model, checkpoint.metadata()).Get();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 3 ? LoadAndSave(argv[1], argv[2])
                : absl::InvalidArgumentError("usage: load_and_save FROM TO");
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
