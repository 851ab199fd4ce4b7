// Berth: asynchronous GPU allocation, placement and copies. This header
// includes the commonly used interface, and neither CAF's nor CUDA's headers.
//
// In every header, structs and enums are plain values that any thread may copy
// and read. Later releases may append struct members and enum values, so give
// each switch a default. The namespaces `internal` and `cluster` are not public
// API. Nor are ViewOf, Wire, kName, or constructors that take internal types.

#ifndef BERTH_BERTH_H_
#define BERTH_BERTH_H_

#include "berth/any_buffer.h"        // IWYU pragma: export
#include "berth/arena.h"             // IWYU pragma: export
#include "berth/completion_queue.h"  // IWYU pragma: export
#include "berth/copy_list.h"         // IWYU pragma: export
#include "berth/device.h"            // IWYU pragma: export
#include "berth/device_ref.h"        // IWYU pragma: export
#include "berth/device_set.h"        // IWYU pragma: export
#include "berth/event.h"             // IWYU pragma: export
#include "berth/file.h"              // IWYU pragma: export
#include "berth/future.h"            // IWYU pragma: export
#include "berth/half.h"              // IWYU pragma: export
#include "berth/host_buf.h"          // IWYU pragma: export
#include "berth/options.h"           // IWYU pragma: export
#include "berth/owner.h"             // IWYU pragma: export
#include "berth/pinned_buf.h"        // IWYU pragma: export
#include "berth/pinned_resource.h"   // IWYU pragma: export
#include "berth/placement.h"         // IWYU pragma: export
#include "berth/pointers.h"          // IWYU pragma: export
#include "berth/properties.h"        // IWYU pragma: export
#include "berth/reason.h"            // IWYU pragma: export
#include "berth/registry.h"          // IWYU pragma: export
#include "berth/residency.h"         // IWYU pragma: export
#include "berth/resume_on.h"         // IWYU pragma: export
#include "berth/service.h"           // IWYU pragma: export
#include "berth/stats.h"             // IWYU pragma: export
#include "berth/stream.h"            // IWYU pragma: export
#include "berth/stream_view.h"       // IWYU pragma: export
#include "berth/subscription.h"      // IWYU pragma: export
#include "berth/when_all.h"          // IWYU pragma: export

#endif  // BERTH_BERTH_H_
