// The hook's own `new` and `delete`, which the job never sees. From the job's heap, the hook's state would lie
// scattered over thousands of pages, and each visit would miss the CPU's caches. Here they share a few large ones.
#include <cstdlib>
#include <new>

#include "base/heap.h"

namespace {

constinit huvm::Heap heap;

}  // namespace

void* operator new(std::size_t bytes) {
  void* memory = heap.take(bytes);
  if (memory == nullptr) memory = std::malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void operator delete(void* memory) noexcept {
  if (!heap.give(memory)) std::free(memory);
}

void operator delete(void* memory, std::size_t) noexcept { operator delete(memory); }
