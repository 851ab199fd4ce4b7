// Results as text, for people and for programs.

#ifndef BERTH_BENCH_OUTPUT_H_
#define BERTH_BENCH_OUTPUT_H_

#include <string>
#include <vector>

#include "bench/row.h"

namespace berth::bench {

struct Results {
  // Descriptions of the CPU, and of the GPU or why there is none.
  std::string cpu = {};
  std::string gpu = {};
  bool fake_driver = false;
  bool quick = false;
  std::vector<Row> rows = {};
};

// One line, with no newline, for a row that has just come in.
std::string FormatProgress(const Row& row);
// The notes, then the table.
std::string FormatTable(const Results& results);
std::string FormatJson(const Results& results);

// One line of JSON, to pass a row between processes.
std::string EncodeRow(const Row& row);
Row DecodeRow(const std::string& line);

}  // namespace berth::bench

#endif  // BERTH_BENCH_OUTPUT_H_
