#ifndef BERTH_CORE_REGISTRATION_H_
#define BERTH_CORE_REGISTRATION_H_

namespace berth::internal {

// An RAII handle on an object's entry in a higher layer's index. The object
// owns the handle, and destroying the handle removes the entry.
class Registration {
 public:
  Registration() = default;
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;
  virtual ~Registration() = default;
};

}  // namespace berth::internal

#endif  // BERTH_CORE_REGISTRATION_H_
