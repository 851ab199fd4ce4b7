#include "transfer/transfer.h"

#include "support/matchers.h"

namespace berth::internal {
namespace {

TEST(TransferTest, OnceHostMemoryIsClosedTheReplyIsNeverSuccess) {
  const auto transfer = MakeRef<Transfer>(nullptr);
  transfer->ops.emplace_back(OpKind::kStagedUp, 0);
  transfer->Seal();
  ASSERT_TRUE(transfer->BeginHostAccess());
  EXPECT_FALSE(transfer->ReplyEarly(absl::DeadlineExceededError("late")));
  EXPECT_FALSE(transfer->BeginHostAccess());
  transfer->EndHostAccess();

  // The op ends, with a part skipped, before the early reply is tried again.
  transfer->OpDone(transfer->ops.front());
  EXPECT_THAT(transfer->Take(),
              test::StatusIs(absl::StatusCode::kDeadlineExceeded));
}

}  // namespace
}  // namespace berth::internal
