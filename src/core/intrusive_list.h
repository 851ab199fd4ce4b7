#ifndef BERTH_CORE_INTRUSIVE_LIST_H_
#define BERTH_CORE_INTRUSIVE_LIST_H_

#include <boost/intrusive/list.hpp>

namespace berth::internal {

// The base class of list elements. An element can unlink() itself, and does so
// when it is destroyed.
using ListHook = boost::intrusive::list_base_hook<
    boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

// A doubly linked list that neither owns its elements nor allocates.
template <typename T>
using IntrusiveList =
    boost::intrusive::list<T, boost::intrusive::constant_time_size<false>>;

}  // namespace berth::internal

#endif  // BERTH_CORE_INTRUSIVE_LIST_H_
