#include "workload/traces/read_trace.h"

#include <chrono>
#include <optional>
#include <random>
#include <string>

#include "absl/strings/str_cat.h"
#include "support/matchers.h"
#include "workload/read_text.h"
#include "workload/traces/json_record.h"
#include "workload/traces/line_reader.h"

namespace berth::workload {
namespace {

using ::berth::test::StatusIs;
using std::chrono::microseconds;
using std::chrono::milliseconds;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;
using ::testing::StartsWith;

constexpr uint64_t kBlockBytes = 2 << 20;

auto Is(Nanos arrival, uint64_t bytes, Nanos duration) {
  return AllOf(Field("arrival", &TraceRequest::arrival, arrival),
               Field("bytes", &TraceRequest::bytes, bytes),
               Field("duration", &TraceRequest::duration, duration));
}

auto FailsAt(int line, const char* cause) {
  return StatusIs(
      absl::StatusCode::kInvalidArgument,
      AllOf(StartsWith(absl::StrCat("t:", line, ": ")), HasSubstr(cause)));
}

std::string Berth(absl::string_view rows) {
  return absl::StrCat("arrival_us,bytes,duration_us\n", rows);
}

std::string Azure(absl::string_view rows) {
  return absl::StrCat("TIMESTAMP,ContextTokens,GeneratedTokens\r\n", rows);
}

// A line with `more` keys after the required ones.
std::string Mooncake(absl::string_view more = "") {
  return absl::StrCat(R"({"timestamp":5,"input_length":1,"output_length":1)",
                      more, "}\n");
}

TEST(ReadTraceTest, ReadsOptionalColumnsAndIgnoresUnknownOnes) {
  ASSERT_OK_AND_ASSIGN(
      const Trace trace,
      ReadText(
          "arrival_us,bytes,duration_us,note,priority,tenant,affinity_key\n"
          "0,1,1,x,-2,\"a, \"\"b\"\"\",42\n"
          "1,2,1,,,,\n"
          "2,3,1,,5,\"a, \"\"b\"\"\",a\n"));
  EXPECT_EQ(trace.format, "berth");
  EXPECT_EQ(trace.total_bytes, 6);
  EXPECT_THAT(trace.tenants, ElementsAre("", "a, \"b\""));
  const auto has = [](int32_t priority, uint32_t tenant,
                      std::optional<uint64_t> key) {
    return AllOf(Field(&TraceRequest::priority, priority),
                 Field(&TraceRequest::tenant, tenant),
                 Field(&TraceRequest::affinity_key, key));
  };
  EXPECT_THAT(trace.requests,
              ElementsAre(has(-2, 1, 42), has(0, 0, std::nullopt),
                          has(5, 1, 0xAF63DC4C8601EC8C)));
}

TEST(ReadTraceTest, ReadsAzureToATenthOfAMicrosecond) {
  ASSERT_OK_AND_ASSIGN(const Trace trace,
                       ReadText(Azure("2024-12-31 23:59:59.9999999,10,6\r\n"
                                      "2025-01-01 00:00:00.0000001,10,7")));
  EXPECT_EQ(trace.format, "azure");
  EXPECT_THAT(trace.requests,
              ElementsAre(Is(Nanos(0), kBlockBytes, milliseconds(181)),
                          Is(Nanos(200), 2 * kBlockBytes, milliseconds(211))));
}

TEST(ReadTraceTest, AppliesTheTokenModel) {
  ASSERT_OK_AND_ASSIGN(const Trace trace,
                       ReadText(Azure("2024-01-01 00:00:00,10,3"),
                                {.bytes_per_token = 7,
                                 .block_tokens = 5,
                                 .input_token_time = Nanos(1),
                                 .output_token_time = Nanos(100)}));
  EXPECT_THAT(trace.requests, ElementsAre(Is(Nanos(0), 105, Nanos(310))));
}

TEST(ReadTraceTest, ReadsMooncake) {
  ASSERT_OK_AND_ASSIGN(
      const Trace trace,
      ReadText(Mooncake(R"(,"hash_ids":[0,8,9],"x":{"timestamp":[1]})") +
               Mooncake(R"(,"hash_ids":[3])") + Mooncake(R"(,"hash_ids":[])") +
               R"({"output_length":"2","Input Length":2e1,"timestamp":5.25})"));
  EXPECT_EQ(trace.format, "mooncake");
  ASSERT_EQ(trace.requests.size(), 4);
  EXPECT_EQ(trace.requests[0].affinity_key, 8);
  EXPECT_EQ(trace.requests[1].affinity_key, 3);
  EXPECT_EQ(trace.requests[2].affinity_key, std::nullopt);
  EXPECT_THAT(trace.requests[3],
              Is(microseconds(250), 2 * kBlockBytes, milliseconds(62)));
}

TEST(ReadTraceTest, SortsMinimallocByArrivalThenFileOrder) {
  ASSERT_OK_AND_ASSIGN(
      const Trace trace,
      ReadText("id,lower,upper,size\nx,7,9,30\ny,4,8,20\nz,4,5,10\n"));
  EXPECT_EQ(trace.format, "minimalloc");
  EXPECT_THAT(trace.requests,
              ElementsAre(Is(Nanos(0), 20, microseconds(4)),
                          Is(Nanos(0), 10, microseconds(1)),
                          Is(microseconds(3), 30, microseconds(2))));
  EXPECT_EQ(trace.requests.back().line, 2);
}

TEST(ReadTraceTest, ReadsFilesAsPeopleSaveThem) {
  for (const char* text : {
           "arrival_us,bytes,duration_us\n0,10,5\n3,20,7",
           "\xEF\xBB\xBF\"arrival_us\",bytes,duration_us\r\n0,10,5\r\n3,20,7",
           "arrival_us,bytes,duration_us\r0,10,5\r3,20,7\r",
           "arrival_us;bytes;duration_us\n0,5;10;5\n3,5;20;7\n;;\n",
           "\"arrival_us\"\tbytes\tduration_us\n\"0\"\t\"10\"\t5\n3\t20\t7\n",
           "Duration (us), BYTES , Arrival-US\n5, \"10\" , 0\n7, 20, 3\n",
           "\n \narrival_us,bytes,duration_us,\n0,10,5,\n\n,,\n3,20,7,,\n\n",
           ",arrival_us,bytes,duration_us\n0,0.0,1e1,5\n1,3,20.0,7\n",
           "sep=;\narrival_us;bytes;duration_us\n0;10;5\n3;20;7\n",
           "Bytes, by \"day\narrival_us,bytes,duration_us\n103,20,7\n100,10,5",
       }) {
    SCOPED_TRACE(text);
    ASSERT_OK_AND_ASSIGN(const Trace trace, ReadText(text));
    EXPECT_THAT(trace.requests,
                ElementsAre(Is(Nanos(0), 10, microseconds(5)),
                            Is(microseconds(3), 20, microseconds(7))));
  }
}

TEST(ReadTraceTest, CountsTitleLines) {
  EXPECT_EQ(
      ReadText("[Monday]\n\nrun 4\n" + Berth("0,1,1")).value().title_lines, 2);
  EXPECT_EQ(ReadText("// Monday\n" + Mooncake()).value().title_lines, 1);
}

TEST(ReadTraceTest, NeverTakesARowForATitle) {
  EXPECT_THAT(ReadText("0,1,1\n" + Berth("2,1,1")),
              FailsAt(1, "before the header on line 2"));
  EXPECT_THAT(ReadText(Mooncake().substr(3) + Mooncake()),
              FailsAt(1, "not valid JSON"));
}

TEST(ReadTraceTest, NamesWhatIsWrongWithAFile) {
  EXPECT_THAT(ReadText("\n"), FailsAt(1, "empty"));
  EXPECT_THAT(ReadText(Berth(",,\n")), FailsAt(1, "no rows"));
  EXPECT_THAT(ReadText("\na,b\n1,2\n"), FailsAt(2, "unknown format"));
  EXPECT_THAT(ReadText("arrival_ms,bytes,duration_us\n"),
              FailsAt(1, "no column arrival_us"));
  EXPECT_THAT(ReadText("lower,upper,size,Size\n"),
              FailsAt(1, "more than one column size"));
  EXPECT_THAT(ReadText(std::string("\xFF\xFEi\0d\0", 6)), FailsAt(1, "UTF-16"));
}

TEST(ReadTraceTest, NamesWhatIsWrongWithARow) {
  EXPECT_THAT(ReadText(Berth("0,1,1\r\n\r\n0,n/a,1")),
              FailsAt(4, "bytes \"n/a\" is not"));
  EXPECT_THAT(ReadText(Berth("0,,1")), FailsAt(2, "bytes is empty"));
  EXPECT_THAT(ReadText(Berth("0,1")), FailsAt(2, "\"0,1\" has 2"));
  EXPECT_THAT(ReadText(Berth("0,1,024,1")), FailsAt(2, "has 4"));
  EXPECT_THAT(ReadText(Berth("0,1,-1")), FailsAt(2, "negative"));
  EXPECT_THAT(ReadText(Berth("0,\"1,1")), FailsAt(2, "not closed"));
  EXPECT_THAT(ReadText(Berth("0,\"1\"2,1")), FailsAt(2, "closing quote"));
  EXPECT_THAT(ReadText("id,lower,upper,size\na,1,2,3\nTotal,1,2,3"),
              FailsAt(3, "row of sums"));
  EXPECT_THAT(ReadText("lower,upper,size\n5,4,1"), FailsAt(2, "before lower"));
}

TEST(ReadTraceTest, ADecimalPointIsAmbiguousOnlyInSemicolonFiles) {
  EXPECT_OK(ReadText(Berth("1.500,1,1")));
  EXPECT_THAT(ReadText("arrival_us;bytes;duration_us\n0;1;1.500"),
              FailsAt(2, "ambiguous"));
}

TEST(ReadTraceTest, NamesWhatIsWrongWithJson) {
  EXPECT_THAT(ReadText(absl::StrCat("[", Mooncake())),
              FailsAt(2, "ends inside the JSON array"));
  EXPECT_THAT(ReadText(Mooncake() + "7"), FailsAt(2, "a JSON object"));
  EXPECT_THAT(ReadText("{\n"), FailsAt(1, "ends inside"));
  EXPECT_THAT(ReadText(Mooncake("} {")), FailsAt(1, "not valid JSON"));
  EXPECT_THAT(ReadText(R"({"timestamp":1})"),
              FailsAt(1, "no key input_length"));
  EXPECT_THAT(ReadText(R"({"timestamp":[1]})"), FailsAt(1, "not a number"));
  EXPECT_THAT(ReadText(Mooncake(R"(,"timestamp":6)")), FailsAt(1, "twice"));
  EXPECT_THAT(ReadText(Mooncake(R"(,"hash_ids":4)")), FailsAt(1, "not a list"));
  EXPECT_THAT(ReadText(Mooncake(R"(,"hash_ids":[0,null,2])")),
              FailsAt(1, "hash_ids \"null\""));
}

TEST(ReadTraceTest, RefusesWhatOverflows) {
  EXPECT_THAT(ReadText(Berth("0,1e19,1\n0,1e19,1")), FailsAt(3, "sum"));
  EXPECT_THAT(ReadText(Berth("5e15,1,5e15")), FailsAt(2, "ends too late"));
  EXPECT_THAT(ReadText(Azure("2024-01-01 00:00:00,1e19,1e19")),
              FailsAt(2, "the size"));
  EXPECT_THAT(ReadText(Azure("2024-01-01 00:00:00,1e15,0")),
              FailsAt(2, "the size"));
  EXPECT_THAT(ReadText(Azure("2024-01-01 00:00:00,0,1e12")),
              FailsAt(2, "the duration"));
}

TEST(ReadTraceTest, LimitsTheLengthOfALine) {
  std::string row = "0,1,1";
  row.resize(kMaxLineBytes, ' ');
  EXPECT_OK(ReadText(Berth(row)));
  EXPECT_THAT(ReadText(Berth(row + " ")), FailsAt(2, "limit of 1048576"));
}

TEST(ReadTraceTest, LimitsNesting) {
  const auto nested = [](size_t lists) {
    return Mooncake(absl::StrCat(",\"x\":", std::string(lists, '['),
                                 std::string(lists, ']')));
  };
  EXPECT_OK(ReadText(nested(kMaxJsonDepth - 1)));
  EXPECT_THAT(ReadText(nested(kMaxJsonDepth)), FailsAt(1, "limit of 32"));
}

TEST(ReadTraceTest, LimitsTitleLines) {
  std::string titles;
  for (size_t i = 0; i < kMaxTitleLines; ++i) titles += "title\n";
  EXPECT_OK(ReadText(titles + Berth("0,1,1")));
  EXPECT_THAT(ReadText(titles + "title\n" + Berth("0,1,1")),
              FailsAt(1, "unknown format"));
}

TEST(ReadTraceTest, EscapesAndShortensWhatItQuotes) {
  const absl::Status status =
      ReadText(Berth("0,\x1B[2J\xFF" + std::string(5000, 'x') + ",1")).status();
  EXPECT_THAT(status, FailsAt(2, "\"\\x1b[2J\\xffxxx"));
  EXPECT_LT(status.message().size(), 200);
}

TEST(ReadTraceTest, CorruptInputGivesATraceOrAOneLineError) {
  std::mt19937 random(1);
  for (const std::string& clean :
       {Berth("0,\"10\",5\n3.5,2e1,7\n"), Azure("2024-01-01 00:00:00.5,10,3"),
        Mooncake(R"(,"hash_ids":[0,1],"x":{"y":[null]})") + Mooncake()}) {
    ASSERT_OK(ReadText(clean));
    int errors = 0;
    for (int round = 0; round < 1000; ++round) {
      std::string text = clean;
      text[random() % text.size()] = clean[random() % clean.size()];
      text[random() % text.size()] = static_cast<char>(random());
      const absl::Status status = ReadText(text).status();
      if (status.ok()) continue;
      ++errors;
      ASSERT_THAT(status, StatusIs(absl::StatusCode::kInvalidArgument,
                                   MatchesRegex("t:[0-9]+: [ -~]+")));
    }
    EXPECT_GT(errors, 0) << clean;
  }
}

TEST(ReadTraceFileTest, SaysWhyAPathCannotBeRead) {
  const std::string folder = testing::TempDir();
  EXPECT_THAT(ReadTraceFile(folder + "no/such.csv"),
              StatusIs(absl::StatusCode::kInvalidArgument,
                       HasSubstr("such.csv: cannot open: No such file")));
  EXPECT_THAT(ReadTraceFile(folder),
              StatusIs(absl::StatusCode::kInvalidArgument,
                       HasSubstr("Is a directory")));
}

TEST(ReadTraceTest, ReadsAlibabaPods) {
  const std::string header =
      "name,num_gpu,gpu_milli,qos,creation_time,deletion_time\n";
  ASSERT_OK_AND_ASSIGN(
      const Trace trace,
      ReadText(header + "a,0,0,BE,1,2\nb,4,1000,LS,9,9\nc,1,250,BE,5,65\n"));
  EXPECT_EQ(trace.format, "alibaba");
  EXPECT_EQ(trace.left_out, 1);
  using std::chrono::seconds;
  ASSERT_THAT(trace.requests,
              ElementsAre(Is(seconds(0), uint64_t{20000} << 20, seconds(60)),
                          Is(seconds(4), uint64_t{80000} << 20, seconds(1))));
  EXPECT_EQ(trace.requests[1].parts, 4);
  EXPECT_EQ(trace.tenants[trace.requests[1].tenant], "LS");

  EXPECT_THAT(ReadText(header + "a,0,0,BE,1,2\n"),
              FailsAt(1, "no row asks for a GPU"));
  EXPECT_THAT(ReadText(header + "a,1,1001,BE,1,2\n"),
              FailsAt(2, "limit of 1000"));
  EXPECT_THAT(ReadText(header + "a,1e9,1,BE,1,2\n"),
              FailsAt(2, "limit of 256"));
  EXPECT_THAT(ReadText("name,cpu_milli,num_gpu,gpu_milli\na,1,1,1\n"),
              FailsAt(1, "no column creation_time"));
}

}  // namespace
}  // namespace berth::workload
