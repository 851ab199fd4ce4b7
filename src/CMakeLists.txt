add_library(berth STATIC
  actors/allocation_queue.cc
  actors/caf_scheduler.cc
  actors/caf_stage.cc
  actors/deadlines.cc
  actors/device_actor.cc
  actors/drains.cc
  actors/keep_until_after.cc
  actors/placement_actor.cc
  actors/pool_actor.cc
  actors/recording.cc
  actors/shared_pool.cc
  actors/station.cc
  actors/station_blocks.cc
  actors/subscriber.cc
  actors/supervisor.cc
  backend/host_mapping.cc
  backend/registry.cc
  backend/trial.cc
  core/block.cc
  core/copy_check.cc
  core/copy_list.cc
  core/descriptors.cc
  core/errors.cc
  core/fork.cc
  core/future_state.cc
  core/gate.cc
  core/half.cc
  core/host_limits.cc
  core/log.cc
  core/profile_range.cc
  core/refusals.cc
  core/size.cc
  core/thread.cc
  core/view.cc
  core/worker_pool.cc
  host/pinned_pool.cc
  host/staging_reserve.cc
  memory/gauges.cc
  memory/heap.cc
  memory/paged_heap.cc
  memory/pool.cc
  memory/range_allocator.cc
  memory/slab_heap.cc
  memory/tenant_history.cc
  placement/earmarks.cc
  placement/ledger.cc
  placement/matcher.cc
  placement/placer.cc
  placement/policy.cc
  placement/tenant.cc
  placement/wait_queue.cc
  service/arena.cc
  service/block_table.cc
  service/claim_door.cc
  service/copy_request.cc
  service/current.cc
  service/device.cc
  service/device_list.cc
  service/door.cc
  service/event.cc
  service/fleet.cc
  service/graph.cc
  service/launcher.cc
  service/migration.cc
  service/pending_frees.cc
  service/pending_requests.cc
  service/pin_table.cc
  service/pinned_resource.cc
  service/pointer_door.cc
  service/process_exit.cc
  service/random.cc
  service/random_state.cc
  service/registry.cc
  service/runtime.cc
  service/service.cc
  service/sharing.cc
  service/shelf.cc
  service/stopper.cc
  service/stream.cc
  service/stream_table.cc
  transfer/conflict_index.cc
  transfer/copy_engine.cc
  transfer/coverage.cc
  transfer/extent_index.cc
  transfer/extent_tree.cc
  transfer/footprint.cc
  transfer/host_access_index.cc
  transfer/host_order.cc
  transfer/job.cc
  transfer/lane.cc
  transfer/lane_set.cc
  transfer/peer_links.cc
  transfer/planner.cc
  transfer/route_chooser.cc
  transfer/stager.cc
  transfer/step_graph.cc
  transfer/transfer.cc)
add_library(berth::berth ALIAS berth)
berth_configure_target(berth)
set_target_properties(berth PROPERTIES POSITION_INDEPENDENT_CODE ON)
# Without this, position-independent code inlines no exported function.
target_compile_options(berth PRIVATE -fno-semantic-interposition)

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

add_subdirectory(interop)
include(placement/policies/sources.cmake)
include(BerthBackends)
# The library alone does without OpenSSL.
if(BERTH_BUILD_CLI OR TARGET CAF::openssl)
  add_subdirectory(cluster)
endif()

if(BERTH_BUILD_CLI)
  add_subdirectory(workload)
  add_subdirectory(cli)
endif()
