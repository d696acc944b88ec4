#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <vector>

#include "arena/launch.h"
#include "base/sizes.h"

namespace huvm {

/// Addresses that the job has uploaded, or keeps in pinned host memory. A kernel that is given such a table can reach
/// what it points to, so a launch that names the table names that too. All but `scanForPinned` need the paging mutex.
class Tables {
 public:
  static constexpr std::size_t kMaxBytes = 64 * kKiB;
  /// How much of an upload is read. One that is larger is most likely data, or else points into one block throughout.
  static std::size_t headOf(std::size_t bytes) { return bytes <= kMaxBytes ? bytes : 4 * kKiB; }

  /// `targets` take the place of whatever was known to lie wholly within `where`.
  void write(Extent where, std::vector<CUdeviceptr> targets);
  /// What the tables that touch `where` point to.
  [[nodiscard]] std::vector<CUdeviceptr> read(Extent where) const;

  void addPinned(Extent extent, CUcontext context);
  void removePinned(CUdeviceptr address) { pinned_.erase(address); }
  /// What up to `kMaxBytes` of pinned memory point to now. Nothing, for memory that is not pinned.
  [[nodiscard]] std::vector<CUdeviceptr> readPinned(Extent where) const;
  /// Adds the words of an argument that may point into pinned memory.
  void scanForPinned(const void* data, std::size_t bytes, Launch& launch) const;

  /// Their addresses, by context and handle.
  std::map<std::pair<CUcontext, std::uint64_t>, CUdeviceptr> textures;
  void forget(CUcontext context);

  /// Adds to a launch's addresses all that can be reached from them.
  void follow(Launch& launch) const;

 private:
  struct Table {
    std::size_t bytes;
    std::vector<CUdeviceptr> targets;
  };
  using ByAddress = std::multimap<CUdeviceptr, Table>;
  struct Pinned {
    CUdeviceptr end;
    CUcontext context;
  };

  ByAddress& tablesAt(CUdeviceptr address);

  ByAddress own_;
  /// In memory that is not the hook's, such as a module's variables, which a kernel can use without being given it.
  ByAddress foreign_;
  std::map<CUdeviceptr, Pinned> pinned_;
  /// All pinned memory lies between these.
  std::atomic<CUdeviceptr> lowest_ = ~0ULL;
  std::atomic<CUdeviceptr> highest_ = 0;
};

}  // namespace huvm
