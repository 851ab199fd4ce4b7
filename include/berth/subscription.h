#ifndef BERTH_SUBSCRIPTION_H_
#define BERTH_SUBSCRIPTION_H_

#include <memory>

namespace berth {
namespace internal {
class Subscriber;
}  // namespace internal

// Stops the callbacks of a Service::Subscribe when destroyed. The destructor
// waits for a running callback, unless it is called from that callback. A
// subscription may be moved to and destroyed on any thread, and may outlive the
// service.
class [[nodiscard]] Subscription {
 public:
  Subscription() = default;
  Subscription(Subscription&&) noexcept = default;
  Subscription& operator=(Subscription other) noexcept {
    subscriber_.swap(other.subscriber_);
    return *this;
  }
  ~Subscription();

 private:
  friend class Service;

  std::shared_ptr<internal::Subscriber> subscriber_;
};

}  // namespace berth

#endif  // BERTH_SUBSCRIPTION_H_
