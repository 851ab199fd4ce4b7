#ifndef BERTH_SERVICE_MIGRATION_H_
#define BERTH_SERVICE_MIGRATION_H_

#include <cstddef>

#include "berth/internal/future_state.h"
#include "berth/internal/view.h"
#include "berth/options.h"
#include "service/door.h"

namespace berth::internal {

// Service::Migrate. The copy cannot be sent until there is a destination, and
// yet it must take its place in the source's order now. So a barrier takes that
// place: it lets earlier writes finish, and holds back later ones until the
// copy ends.
StatePtr<View> Migrate(Door& door, const View& source, size_t alignment,
                       AllocateOptions options);

}  // namespace berth::internal

#endif  // BERTH_SERVICE_MIGRATION_H_
