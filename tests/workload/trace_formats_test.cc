// Other people's formats, and the ways in which people write numbers and dates.

#include <chrono>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "support/matchers.h"
#include "workload/read_text.h"
#include "workload/traces/line_reader.h"
#include "workload/traces/text.h"

namespace berth::workload {
namespace {

using std::chrono::hours;
using std::chrono::microseconds;
using std::chrono::milliseconds;
using std::chrono::seconds;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::StartsWith;

auto Holds(Nanos arrival, uint64_t bytes, Nanos duration) {
  return AllOf(Field("arrival", &TraceRequest::arrival, arrival),
               Field("bytes", &TraceRequest::bytes, bytes),
               Field("duration", &TraceRequest::duration, duration));
}

auto IsRefusedAt(int line, const char* cause) {
  return test::StatusIs(
      absl::StatusCode::kInvalidArgument,
      AllOf(StartsWith(absl::StrCat("t:", line, ": ")), HasSubstr(cause)));
}

std::string Turn(int chat, int parent, double time) {
  return absl::StrCat(
      R"({"chat_id": )", chat, R"(, "parent_chat_id": )", parent,
      R"(, "timestamp": )", time,
      R"(, "input_length": 1, "output_length": 1, "hash_ids": [7, 8]})");
}

TEST(TraceFormatsTest, BailianCountsSecondsAndKeepsAConversationTogether) {
  const Trace trace =
      ReadText(absl::StrCat(Turn(5, 3, 30.5), "\n", Turn(1, -1, 0.5), "\n",
                            Turn(2, -1, 9), "\n", Turn(3, 1, 20)))
          .value();
  EXPECT_EQ(trace.format, "bailian");
  EXPECT_EQ(trace.time_unit, "seconds");
  EXPECT_EQ(trace.span(), seconds(30));
  const auto key = [](uint64_t chat) {
    return Field(&TraceRequest::affinity_key, chat);
  };
  EXPECT_THAT(trace.requests, ElementsAre(key(1), key(2), key(1), key(1)));
}

TEST(TraceFormatsTest, TurnsThatAreEachOthersParentsAreOneConversation) {
  const Trace trace = ReadText(Turn(1, 2, 0) + "\n" + Turn(2, 1, 1)).value();
  EXPECT_EQ(trace.requests[0].affinity_key, trace.requests[1].affinity_key);
}

TEST(TraceFormatsTest, RefusesAMixtureOfMooncakeAndBailian) {
  const std::string mooncake =
      R"({"timestamp": 0, "input_length": 1, "output_length": 1})";
  EXPECT_THAT(ReadText(mooncake + "\n" + Turn(1, -1, 0)),
              IsRefusedAt(2, "counts seconds"));
  EXPECT_THAT(ReadText(Turn(1, -1, 0) + "\n" + mooncake),
              IsRefusedAt(2, "no key chat_id"));
}

TEST(TraceFormatsTest, ReadsAJsonArrayHoweverItIsLaidOut) {
  for (const char* space : {"", "\n", "\r\n  "}) {
    const Trace trace =
        ReadText(absl::StrCat("\xEF\xBB\xBF[", space, Turn(1, -1, 0), ",",
                              space, Turn(2, 1, 2), space, "]\n"))
            .value();
    EXPECT_EQ(trace.span(), seconds(2));
  }
  const std::string long_line =
      absl::StrCat("[", Turn(1, -1, 0), ",", std::string(kMaxLineBytes, ' '),
                   Turn(2, 1, 2), "]");
  EXPECT_EQ(ReadText(long_line).value().requests.size(), 2);

  EXPECT_THAT(ReadText("[\n" + Turn(1, -1, 0) + ",\n5]"),
              IsRefusedAt(3, "a JSON object"));
  EXPECT_THAT(ReadText("[\n" + Turn(1, -1, 0)), IsRefusedAt(2, "ends inside"));
  EXPECT_THAT(ReadText("[" + Turn(1, -1, 0) + "]\n["),
              IsRefusedAt(2, "not valid JSON"));
}

TEST(TraceFormatsTest, ReadsBurstGptAndVidur) {
  const auto second =
      Holds(milliseconds(8500), 32 << 20, microseconds(4'809'600));
  const Trace burst = ReadText(
                          "Timestamp,Session ID,Model,Request tokens,Response "
                          "tokens\n1,a,m,1,0\n9.5,a,m,96,160\n")
                          .value();
  EXPECT_EQ(burst.format, "burstgpt");
  EXPECT_THAT(burst.requests.back(), second);
  EXPECT_EQ(burst.requests.back().affinity_key, AffinityKeyOf("a"));
  const Trace vidur = ReadText(
                          "arrived_at,num_prefill_tokens,num_decode_tokens\n0."
                          "5,1,1\n9.0,96,160\n")
                          .value();
  EXPECT_EQ(vidur.format, "vidur");
  EXPECT_THAT(vidur.requests.back(), second);
}

TEST(TraceFormatsTest, PairsTheEventsOfAnRmmLogAcrossMidnight) {
  const std::string start =
      "Thread,Time,Action,Pointer,Size,Stream\n7,23:59:58.000000,allocate,0xa0,"
      "100,0x0\n";
  EXPECT_THAT(
      ReadText(start + "7,23:59:59:000000,free,0xb0,200,0x0\n"
                       "7,00:00:01.000000,free,0xa0,100,0x0\n"
                       "8,23:59:59.500000,allocate failure,(nil),900,0x0\n"
                       "7,00:00:02.000000,allocate,0xa0,300,0x0\n"
                       "7,00:00:04.000000,free,0x0,0,0x0\n")
          .value()
          .requests,
      ElementsAre(Holds({}, 100, seconds(3)), Holds({}, 200, seconds(1)),
                  Holds(milliseconds(1500), 900, {}),
                  Holds(seconds(4), 300, seconds(2))));
  EXPECT_THAT(ReadText(start + "7,23:59:59.0,allocate,0xa0,1,0\n"),
              IsRefusedAt(3, "allocated on line 2"));
  EXPECT_THAT(ReadText(start + "7,12:30:00.0,free,0xa0,100,0\n"),
              IsRefusedAt(3, "12 hours"));
  EXPECT_THAT(
      ReadText(start +
               "7,23:59:59.5,allocate,0xa0,1,0\n8,23:59:59.0,free,0xa0,100,0\n")
          .value()
          .requests,
      ElementsAre(Holds({}, 100, seconds(1)),
                  Holds(milliseconds(1500), 1, {})));
  EXPECT_THAT(ReadText(start + "7,23:59:59.0,resize,0xa0,1,0\n"),
              IsRefusedAt(3, "\"resize\""));
}

TEST(TraceFormatsTest, ReadsGzipAndZstdButNotIfDamaged) {
  // "arrival_us,bytes,duration_us\n0,4096,5\n", compressed by each program.
  const char* const gzip =
      "1f8b08000000000000034b2c2aca2c4bcc892f2dd649aa2c492dd649292d4a2c"
      "c9cccf038a7019e89818589ae9987201003a83d75626000000";
  const char* const zstd =
      "28b52ffd04583101006172726976616c5f75732c62797465732c647572617469"
      "6f6e5f75730a302c343039362c350a2c43b775";
  for (const char* hex : {gzip, zstd}) {
    const std::string packed = absl::HexStringToBytes(hex);
    EXPECT_THAT(ReadText(packed).value().requests,
                ElementsAre(Holds({}, 4096, microseconds(5))));
    EXPECT_EQ(ReadText(packed + packed.substr(0, 30)).status().code(),
              absl::StatusCode::kInvalidArgument);
    EXPECT_THAT(ReadText(packed + "1,4096,5\n").status().message(),
                HasSubstr("cannot read"));
    std::string damaged = packed;
    damaged[hex == gzip ? damaged.size() - 8 : damaged.size() - 1] ^= 1;
    EXPECT_THAT(ReadText(damaged).status().message(), HasSubstr("cannot read"))
        << "the checksum";
    EXPECT_THAT(ReadText(packed.substr(0, 30)).status().message(),
                HasSubstr("cannot read"));
  }
}

TEST(TraceFormatsTest, SaysHowToReadAPickle) {
  EXPECT_THAT(ReadText("\x80\x04\x95"), IsRefusedAt(1, "convert_snapshot"));
}

absl::StatusOr<Trace> ReadDates(const std::vector<std::string>& dates) {
  std::string text = "TIMESTAMP\tContextTokens\tGeneratedTokens\n";
  for (const std::string& date : dates)
    absl::StrAppend(&text, date, "\t1\t1\n");
  return ReadText(text);
}

TEST(NotationTest, OneDayPastTheTwelfthSettlesEveryDate) {
  for (const std::vector<std::string>& dates :
       std::vector<std::vector<std::string>>{
           {"11/12/2023 0:00:00", "12/12/2023 0:00:00", "13/12/2023 0:00:00"},
           {"12/11/2023 0:00:00", "12/12/2023 12:00:00 AM",
            "12/13/2023, 12:00:00 AM"},
           {"11/12/2023", "13/12/2023"},
           {"2023.12.11 00:00:00", "Dec 12, 2023 1:00:00 PM", "13-Dec-2023"},
           {"11.12.2023 00:00:00", "13.12.2023 00:00:00"}}) {
    EXPECT_EQ(ReadDates(dates).value().span(), hours(48)) << dates.back();
  }
}

TEST(NotationTest, DatesAreAmbiguousOnlyIfTheReadingsDiffer) {
  EXPECT_EQ(ReadDates({"01/02/2024 10:00:00", "01/02/2024 1:00:00 PM"})
                .value()
                .span(),
            hours(3));
  EXPECT_THAT(ReadDates({"01/02/2024 10:00:00", "02/02/2024 10:00:00"}),
              IsRefusedAt(2, "past the 12th"));
  EXPECT_THAT(ReadDates({"13/02/2024 10:00:00", "02/13/2024 10:00:00"}),
              IsRefusedAt(3, "another order"));
}

absl::StatusOr<Trace> ReadRows(const std::string& rows) {
  return ReadText("arrival_us;bytes;duration_us\n" + rows);
}

TEST(NotationTest, ReadsThousandsSeparators) {
  for (const char* mark : {",", ".", " ", "\u00A0", "\u202F", "'"}) {
    const Trace trace =
        ReadRows(absl::StrCat("0;2", mark, "000;1", mark, "500\n0;1", mark,
                              "048", mark, "576;1\n"))
            .value();
    EXPECT_THAT(trace.requests,
                ElementsAre(Holds({}, 2000, microseconds(1500)),
                            Holds({}, 1 << 20, microseconds(1))))
        << mark;
  }
  EXPECT_THAT(ReadRows("0;65.536;1.234,5\n").value().requests,
              ElementsAre(Holds({}, 65536, Nanos(1'234'500))));
}

TEST(NotationTest, RefusesNumbersThatNothingSettles) {
  EXPECT_THAT(ReadRows("0;1;1\n0;2,000;1\n0;1;1\n"),
              IsRefusedAt(3, "\"2,000\" is ambiguous"));
  EXPECT_THAT(ReadRows("0;1;1\n0;1,04,576;1\n"),
              IsRefusedAt(3, "\"1,04,576\""));
  EXPECT_THAT(ReadRows("0;1,5;1\n"),
              IsRefusedAt(2, "\"1,5\" is not a whole number"));
  EXPECT_THAT(ReadRows("0;1,024;1\n0;1.048.576;1\n"),
              IsRefusedAt(3, "another decimal mark"));
}

TEST(NotationTest, AWrongRowDoesNotMakeFractionsIntoThousands) {
  constexpr char kColumns[] = "arrival=t:s,size=m:MiB,end=e:s";
  EXPECT_THAT(ReadText("t,m,e\n1.250,1,2.500\n3,1,2.750\n", {}, kColumns),
              IsRefusedAt(3, "is before"));
  EXPECT_THAT(ReadText("t;m;e\n1.250;1;2.500\n3;1;2.750\n", {}, kColumns),
              IsRefusedAt(3, "is before"));
  EXPECT_EQ(ReadText("t;m;e\n3;1;2.750\n1.003;0,5;2.750\n", {}, kColumns)
                .value()
                .span(),
            seconds(1000));
  EXPECT_THAT(ReadText("t\tm\te\n0\t1.024\t1\n", {}, kColumns),
              IsRefusedAt(2, "ambiguous"));
  EXPECT_THAT(
      ReadText(
          "arrived_at,num_prefill_tokens,num_decode_tokens\n1.250,512.375,1\n"),
      IsRefusedAt(2, "whole number"));
}

TEST(TraceFormatsTest, MessagesShowTextAsItWasTyped) {
  EXPECT_THAT(ReadRows("0;größe;1\n"), IsRefusedAt(2, "\"größe\""));
  EXPECT_THAT(ReadRows("0;1\xA0"
                       "024;1\n"),
              IsRefusedAt(2, "not UTF-8"));
  EXPECT_EQ(Printable("a\xFF\x1B\u009B"), R"(a\xff\x1b\xc2\x9b)");
}

TEST(ColumnMapTest, ConvertsUnits) {
  const Trace trace =
      ReadText(
          "Größe (MiB),start,stop,team\n1.5,2,90.5,ads\n", {},
          "arrival=start:s, end=stop:min, size=Größe (MiB):MiB, tenant=team")
          .value();
  EXPECT_THAT(trace.requests, ElementsAre(Holds({}, 3 << 19, seconds(5428))));
  EXPECT_THAT(trace.tenants, ElementsAre("", "ads"));
  EXPECT_THAT(ReadText("when,in,out\n2024-01-31 10:00:00,96,160\n", {},
                       "arrival=when:date,input_tokens=in,output_tokens=out")
                  .value()
                  .requests,
              ElementsAre(Holds({}, 32 << 20, microseconds(4'809'600))));
}

TEST(ColumnMapTest, SaysWhatIsWrong) {
  for (const auto& [columns, cause] :
       std::vector<std::pair<const char*, const char*>>{
           {"arrival=a,size=b:B,duration=c:s", "must end in :ns"},
           {"arrival=a:s,size=b,duration=c:s", "must end in a unit"},
           {"arrival=a:s,size=b:B", "one of duration and end"},
           {"arrival=a:s,arrival=b:s", "twice"},
           {"start=a:s", "no field \"start\""},
           {"arrival=a:date,size=b:B,end=c:s", "both be dates"},
           {"arrival=a:s,size=b:B,duration=d:s", "no column d"},
           {"arrival=c:s,size=b:B,end=a:s", "is before c"}}) {
    EXPECT_THAT(ReadText("a,b,c\n1,2,3\n", {}, columns).status().message(),
                HasSubstr(cause));
  }
}

}  // namespace
}  // namespace berth::workload
