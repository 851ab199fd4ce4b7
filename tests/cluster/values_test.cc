#include <random>
#include <string>
#include <variant>

#include "berth/reason.h"
#include "cluster/transport/address.h"
#include "cluster/transport/protocol.h"
#include "core/errors.h"
#include "support/matchers.h"

namespace berth::cluster {
namespace {

using test::StatusIs;

TEST(HostPortTest, IsLoopbackUnlessAHostIsGiven) {
  const std::pair<const char*, const char*> cases[] = {
      {":9", "127.0.0.1:9"},          {"Node7", "node7:7411"},
      {" node7:0 ", "node7:0"},       {"[::1]", "[::1]:7411"},
      {"[::1]:65535", "[::1]:65535"}, {"0.0.0.0:1", "0.0.0.0:1"}};
  for (const auto& [text, full] : cases) {
    EXPECT_EQ(HostPort::Parse(text).value().ToString(), full);
  }
}

TEST(HostPortTest, RefusesMalformedText) {
  for (const char* text : {"", "7411", "0", "a:", "a:65536", "a:-1", "a:1x",
                           "::1", "[::1", "[::1]7", "a b", "\x1b[2J"}) {
    EXPECT_THAT(HostPort::Parse(text),
                StatusIs(absl::StatusCode::kInvalidArgument,
                         testing::Not(testing::HasSubstr("\x1b"))))
        << text;
  }
}

TEST(ProtocolTest, KeepsAStatusAndItsReason) {
  const absl::Status full = internal::Unavailable(Reason::kQueueFull, "full");
  ASSERT_OK_AND_ASSIGN(const Header header,
                       Decode(Encode(wire::Done{7, full})));
  EXPECT_EQ(std::get<wire::Done>(header).id, 7);
  EXPECT_EQ(std::get<wire::Done>(header).status, full);
}

// If this fails, raise kProtocolVersion.
TEST(ProtocolTest, HasNotChanged) {
  EXPECT_EQ(kProtocolVersion, 5);
  EXPECT_EQ(std::variant_size_v<Header>, 15);
  EXPECT_EQ(Encode(wire::Free{0x0102}), std::string("\2\0\0\0\0\0\0\1\2", 9));
  EXPECT_EQ(Encode(wire::Allocate()).size(), 57);
  EXPECT_EQ(Encode(wire::Welcome{{{}}, {{}}}).size(), 159);
}

TEST(ProtocolTest, RefusesAHeaderThatIsCutShortOrTooLong) {
  const std::string whole = Encode(wire::Allocate{
      .sizes = {1, 2}, .devices = {3}, .bookings = {{3, 3}}, .tenant = "ads"});
  ASSERT_OK(Decode(whole));
  EXPECT_FALSE(Decode(whole + "x").ok());
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_FALSE(Decode(whole.substr(0, size)).ok()) << size;
  }
}

TEST(ProtocolTest, ReadsADamagedHeaderAsAnErrorOrAsAHeader) {
  const std::string whole =
      Encode(wire::Welcome{{{.backend = "cpu"}, {}}, {{}, {}}});
  std::mt19937 random(1);
  constexpr int kTries = 5000;
  int refused = 0;
  for (int i = 0; i < kTries; ++i) {
    std::string damaged = whole;
    damaged[random() % whole.size()] = static_cast<char>(random());
    const absl::StatusOr<Header> header = Decode(damaged);
    if (header.ok()) {
      ASSERT_OK(Decode(Encode(*header)));
    } else {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, kTries);
}

}  // namespace
}  // namespace berth::cluster
