#ifndef BERTH_CLI_TEXT_TABLE_H_
#define BERTH_CLI_TEXT_TABLE_H_

#include <cstdint>
#include <string>
#include <vector>

namespace berth::cli {

// Lines up cells under headings.
class TextTable {
 public:
  enum class Align : uint8_t { kLeft, kRight };

  struct Column {
    std::string heading;
    Align align = Align::kRight;
  };

  explicit TextTable(const std::vector<Column>& columns);

  // `cells` must have one entry for each column.
  void AddRow(std::vector<std::string> cells);

  std::string ToString() const;

 private:
  std::vector<Align> aligns_;
  // The first row holds the headings.
  std::vector<std::vector<std::string>> rows_;
};

inline constexpr TextTable::Align kLeft = TextTable::Align::kLeft;

}  // namespace berth::cli

#endif  // BERTH_CLI_TEXT_TABLE_H_
