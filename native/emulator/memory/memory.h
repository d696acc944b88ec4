#pragma once

#include "emulator/machine/ledger.h"
#include "emulator/memory/storage.h"

namespace huvm::emulator {

constexpr std::size_t kGranule = 2 * kMiB;

constexpr std::size_t roundUp(std::size_t value, std::size_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

/// Bytes booked in the ledger, until destruction.
class Charge {
 public:
  Charge(Ledger& ledger, Place place, std::size_t bytes);
  ~Charge() { refund(); }
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;

  void refund();

 private:
  Ledger& ledger_;
  Place place_;
  std::size_t bytes_;
};

/// One physical allocation. It lives for as long as a handle or a mapping refers to it.
class Memory {
 public:
  Memory(Ledger& ledger, Place where, std::size_t size)
      : place(where), bytes(size), charge(ledger, where, size), storage(size) {}
  ~Memory();
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  /// Makes it real memory of this process, which the CPU can use, and returns its address.
  void* expose();

  const Place place;
  const std::size_t bytes;
  Charge charge;
  Storage storage;

 private:
  bool exposed_ = false;
};

}  // namespace huvm::emulator
