#ifndef BERTH_CORE_REGISTRATION_H_
#define BERTH_CORE_REGISTRATION_H_

namespace berth::internal {

// An entry that a higher layer keeps for an object. The object owns it, and
// destroying it removes the entry.
class Registration {
 public:
  Registration() = default;
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;
  virtual ~Registration() = default;
};

}  // namespace berth::internal

#endif  // BERTH_CORE_REGISTRATION_H_
