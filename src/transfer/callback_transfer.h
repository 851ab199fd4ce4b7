#ifndef BERTH_TRANSFER_CALLBACK_TRANSFER_H_
#define BERTH_TRANSFER_CALLBACK_TRANSFER_H_

#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "transfer/transfer.h"

namespace berth::internal {

// A transfer that is one step of another request. It has no future, and calls
// `done` on a device's actor once all its ops have really ended.
class CallbackTransfer final : public Transfer {
 public:
  using Done = absl::AnyInvocable<void(absl::Status)>;

  // `whole`, which may be null, is as for Transfer::whole.
  explicit CallbackTransfer(Done done, Transfer* whole = nullptr)
      : Transfer(nullptr), whole_(whole), done_(std::move(done)) {}

  Transfer& whole() override { return whole_ ? *whole_ : *this; }

 private:
  void Answer(absl::Status status) override {
    std::exchange(done_, nullptr)(std::move(status));
  }
  void AnswerEarly(const absl::Status& /*why*/) override {}

  const RefPtr<Transfer> whole_;
  Done done_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_CALLBACK_TRANSFER_H_
