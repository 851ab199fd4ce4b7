find_package(nlohmann_json 3.11 REQUIRED)

target_sources(berth PRIVATE
  checkpoint.cc
  element_types.cc
  find_checkpoint.cc
  gguf.cc
  header.cc
  load.cc
  load_plan.cc
  safetensors.cc
  save.cc
  shard_index.cc
  spillable_load.cc
  split.cc
  tensor_map.cc)
target_link_libraries(berth PRIVATE
  $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
