add_library(berth STATIC
  accelerator/current.cc
  accelerator/event.cc
  accelerator/graph.cc
  accelerator/random.cc
  accelerator/random_state.cc
  accelerator/registry.cc
  accelerator/sharing.cc
  accelerator/stream.cc
  actors/allocation_queue.cc
  actors/deadlines.cc
  actors/device_actor.cc
  actors/device_blocks.cc
  actors/device_handle.cc
  actors/placement_actor.cc
  actors/recording.cc
  actors/runtime/caf_runtime.cc
  actors/runtime/caf_scheduler.cc
  actors/spill/hold_arbiter.cc
  actors/spill/hold_queue.cc
  actors/spill/page_hold.cc
  actors/spill/page_mover.cc
  actors/spill/pending_hold.cc
  actors/spill/spill_actor.cc
  actors/spill/spill_context.cc
  actors/spill/spill_handle.cc
  actors/spill/spill_queue.cc
  actors/spill/spillable_copy.cc
  actors/subscriber.cc
  actors/supervisor.cc
  actors/tenant_counters.cc
  allocators/arena.cc
  allocators/block_table.cc
  allocators/pending_frees.cc
  allocators/pinned_resource.cc
  allocators/slab_cache.cc
  allocators/stream_cache_set.cc
  allocators/stream_table.cc
  backend/host_mapping.cc
  backend/registry.cc
  backend/self_test.cc
  core/admission_limiter.cc
  core/block.cc
  core/copy_check.cc
  core/copy_list.cc
  core/descriptors.cc
  core/error_counters.cc
  core/errors.cc
  core/file.cc
  core/file_block.cc
  core/inode_watch.cc
  core/fork.cc
  core/future_state.cc
  core/half.cc
  core/host_limits.cc
  core/log.cc
  core/printable.cc
  core/profile_range.cc
  core/size.cc
  core/temporary_file.cc
  core/thread.cc
  core/view.cc
  core/worker_pool.cc
  host/host_registry.cc
  host/pinned_pool.cc
  host/staging_buffers.cc
  memory/gauges.cc
  memory/holder_table.cc
  memory/paged_heap.cc
  memory/pool.cc
  memory/range_allocator.cc
  memory/slab_heap.cc
  memory/spill/file_backing.cc
  memory/spill/host_copy.cc
  memory/spill/spill_table.cc
  memory/spill/spillable_buffer.cc
  memory/synchronized_pool.cc
  memory/tenant.cc
  memory/tenant_history.cc
  placement/backfill.cc
  placement/ledger.cc
  placement/matcher.cc
  placement/placer.cc
  placement/policies/balanced.cc
  placement/policies/least_fragmentation.cc
  placement/policies/least_loaded.cc
  placement/policies/packer.cc
  placement/policies/shape_histogram.cc
  placement/policy.cc
  placement/wait_queue.cc
  service/allocate.cc
  service/copy.cc
  service/device_list.cc
  service/handles.cc
  service/migrate.cc
  service/opened_devices.cc
  service/pending_requests.cc
  service/pointers.cc
  service/process_exit.cc
  service/queries.cc
  service/residency.cc
  service/shutdown.cc
  service/spill.cc
  service/start.cc
  service/submit.cc
  transfer/conflict_index.cc
  transfer/copy_engine.cc
  transfer/coverage.cc
  transfer/dependency_graph.cc
  transfer/extent_index.cc
  transfer/extent_tree.cc
  transfer/footprint.cc
  transfer/host_access_index.cc
  transfer/host_order.cc
  transfer/job.cc
  transfer/peer_links.cc
  transfer/piece_groups.cc
  transfer/planner.cc
  transfer/route_chooser.cc
  transfer/stager.cc
  transfer/stream_batcher.cc
  transfer/stream_set.cc
  transfer/transfer.cc)
add_library(berth::berth ALIAS berth)
berth_configure_target(berth)
set_target_properties(berth PROPERTIES POSITION_INDEPENDENT_CODE ON)
# Without this, position-independent code inlines no exported function.
target_compile_options(berth PRIVATE -fno-semantic-interposition)
# g++ limits how much inlining may grow a large unit, such as a unity batch. At
# the default limit a small copy takes 7% more instructions.
target_compile_options(berth PRIVATE
  $<$<CXX_COMPILER_ID:GNU>:--param=inline-unit-growth=200>)

set(BERTH_GENERATED_DIR ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_include_directories(berth
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_include_directories(berth SYSTEM PRIVATE ${BERTH_GENERATED_DIR})
target_link_libraries(berth
  PUBLIC absl::any_invocable absl::status absl::statusor absl::time
  PRIVATE absl::btree absl::cleanup absl::flat_hash_map absl::inlined_vector
          absl::int128 absl::str_format absl::strings CAF::core Hwloc::hwloc
          Threads::Threads $<BUILD_INTERFACE:Boost::headers>)

add_subdirectory(checkpoint)
add_subdirectory(interop)
include(BerthBackends)

# Unity batches, each a regular expression for its sources. With batches of a
# fixed size, adding a source anywhere would change what the compiler can inline
# into a small copy. Service::Copy inlines the planner.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set_target_properties(berth PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources berth SOURCES)
  string(REPLACE "${CMAKE_CURRENT_SOURCE_DIR}/" "" sources "${sources}")
  foreach(batch "actors/spill|memory/spill|service/(residency|spill)"
                actors "service|transfer/planner" transfer backend/opencl
                "backend|core" "host|memory|placement" "accelerator|allocators|interop"
                checkpoint)
    set(members ${sources})
    list(FILTER members INCLUDE REGEX "^(${batch}).*\\.cc$")
    list(REMOVE_ITEM sources ${members})
    string(MAKE_C_IDENTIFIER ${batch} name)
    set_source_files_properties(${members} PROPERTIES UNITY_GROUP ${name})
  endforeach()
endif()

# The library alone does without OpenSSL.
if(BERTH_BUILD_CLI OR TARGET CAF::io)
  add_subdirectory(cluster)
endif()

if(BERTH_BUILD_CLI)
  add_subdirectory(workload)
  add_subdirectory(cli)
endif()
