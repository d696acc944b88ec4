#pragma once

#include <array>
#include <atomic>
#include <vector>

#include "emulator/machine/machine.h"
#include "emulator/machine/shared_file.h"

namespace huvm::emulator {

/// What each process of the machine holds. A process writes only its own account, and keeps a file lock on it. The
/// kernel drops that lock when the process dies, however it dies, and the account then no longer counts.
class Ledger {
 public:
  struct Account {
    std::atomic<int> pid;
    /// For each GPU, and last for the host.
    std::array<std::atomic<std::uint64_t>, kMaxGpus + 1> bytes;
    std::array<std::atomic<int>, kMaxGpus> contexts;
    std::array<std::atomic<bool>, kMaxGpus> computing;
  };

  explicit Ledger(const Machine& machine);

  /// Gives this process an account. Reading needs none.
  void join();
  Account& own() { return *own_; }
  /// False if there is no room.
  bool take(Place place, std::uint64_t bytes);
  void give(Place place, std::uint64_t bytes);

  [[nodiscard]] std::uint64_t used(Place place) const;
  /// The live processes that have a context on the GPU.
  [[nodiscard]] std::vector<const Account*> users(int gpu) const;

  void lose(int gpu) { book_.lost |= 1U << gpu; }
  /// One bit for each GPU.
  [[nodiscard]] unsigned lost() const { return book_.lost; }

 private:
  static constexpr int kMaxProcesses = 1024;
  struct Book {
    std::atomic<unsigned> lost;
    std::atomic<int> opened;
    std::array<Account, kMaxProcesses> accounts;
  };

  [[nodiscard]] bool alive(int index) const;

  const Machine& machine_;
  SharedFile file_;
  Book& book_;
  Account* own_ = nullptr;
};

}  // namespace huvm::emulator
