#include "emulator/memory/memory.h"

#include <sys/mman.h>

#include <utility>

#include "emulator/refusal.h"

namespace huvm::emulator {

Charge::Charge(Ledger& ledger, Place place, std::size_t bytes) : ledger_(ledger), place_(place), bytes_(bytes) {
  require(ledger.take(place, bytes), "the memory is full", CUDA_ERROR_OUT_OF_MEMORY);
}

void Charge::refund() { ledger_.give(place_, std::exchange(bytes_, 0)); }

Memory::~Memory() {
  if (exposed_) munmap(storage.plain(), bytes);
}

void* Memory::expose() {
  if (!exposed_) {
    // Shared, so that mremap can show the same pages at further addresses.
    void* plain = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(plain != MAP_FAILED, "the real host is out of memory", CUDA_ERROR_OUT_OF_MEMORY);
    storage.moveTo(plain);
    exposed_ = true;
  }
  return storage.plain();
}

}  // namespace huvm::emulator
