#pragma once

#include <cstddef>
#include <map>
#include <vector>

#include "arena/arena.h"

namespace huvm {

/// Addresses that the job has uploaded. A kernel that is given such a table can reach what it points to, so a launch
/// that names the table names that too. Every call needs the paging mutex.
class Tables {
 public:
  /// Larger uploads are taken for data.
  static constexpr std::size_t kMaxBytes = 64 * kKiB;

  /// `targets` take the place of whatever was known to lie wholly within `where`.
  void write(Extent where, std::vector<CUdeviceptr> targets);
  /// What the tables that touch `where` point to.
  [[nodiscard]] std::vector<CUdeviceptr> read(Extent where) const;
  /// Adds to a launch's addresses all that can be reached from them.
  void follow(Launch& launch) const;

 private:
  struct Table {
    std::size_t bytes;
    std::vector<CUdeviceptr> targets;
  };
  using ByAddress = std::multimap<CUdeviceptr, Table>;

  ByAddress& tablesAt(CUdeviceptr address);

  ByAddress own_;
  /// In memory that is not the hook's, such as a module's variables, which a kernel can use without being given it.
  ByAddress foreign_;
};

}  // namespace huvm
