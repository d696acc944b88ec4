// Waiting for a word in memory. The clock never sees memory, so a wait is tied to the queued write that satisfies it.
#include <unordered_set>

#include "emulator/driver/access.h"
#include "emulator/driver/entry.h"

namespace huvm::emulator {
namespace {

struct Operation {
  WorkPtr work;
  std::uint32_t value;
  /// For a wait, its CU_STREAM_WAIT_VALUE.
  unsigned comparison = 0;
};

struct Word {
  Operation lastWrite;
  std::vector<Operation> blocked;
};

Word& wordAt(CUdeviceptr address) {
  static auto& words = *new std::unordered_map<CUdeviceptr, Word>;
  return words[address];
}

bool satisfies(std::uint32_t word, const Operation& wait) {
  if (wait.comparison == CU_STREAM_WAIT_VALUE_GEQ) return static_cast<std::int32_t>(word - wait.value) >= 0;
  if (wait.comparison == CU_STREAM_WAIT_VALUE_EQ) return word == wait.value;
  return (wait.comparison == CU_STREAM_WAIT_VALUE_AND ? word & wait.value : ~(word | wait.value)) != 0;
}

bool comesAfter(const Work& later, const Work& earlier) {
  std::unordered_set<const Work*> seen;
  for (std::vector open{&later}; !open.empty();) {
    const Work* work = open.back();
    open.pop_back();
    for (const WorkPtr& before : work->after) {
      if (seen.insert(before.get()).second) open.push_back(before.get());
    }
  }
  return seen.contains(&earlier);
}

std::uint32_t load(const Context& context, CUdeviceptr address) {
  std::uint32_t word = 0;
  touch({context, CU_MEM_ACCESS_FLAGS_PROT_READ, false}, address, sizeof word,
        [&](Memory& memory, std::size_t offset, std::size_t bytes) { memory.storage.read(offset, &word, bytes); });
  return word;
}

template <typename Value>
void store(const Context& context, CUdeviceptr address, Value word) {
  touch({context, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, false}, address, sizeof word,
        [&](Memory& memory, std::size_t offset, std::size_t bytes) { memory.storage.write(offset, &word, bytes); });
}

void checkWord(const Context& context, CUdeviceptr address) {
  const Region* region = driver().live(address);
  require(address % sizeof(std::uint32_t) == 0 && region != nullptr && Driver::accessOf(*region, context) != 0,
          "the address is misaligned, or the stream's device cannot reach it");
}

}  // namespace

HUVM_STREAM_CALL(cuStreamWaitValue32_v2, _ptsz, CUstream handle, CUdeviceptr address, std::uint32_t value,
                 unsigned flags) {
  require(flags <= CU_STREAM_WAIT_VALUE_NOR, "unknown flags");
  const auto stream = driver().stream(handle);
  const Context& context = stream->context;
  checkWord(context, address);
  Word& word = wordAt(address);
  Operation wait{nullptr, value, flags};
  const bool writePending = word.lastWrite.work && !word.lastWrite.work->executed;
  const bool blocks = !satisfies(writePending ? word.lastWrite.value : load(context, address), wait);

  Work work;
  work.effect = [&context, address] { load(context, address); };
  if (blocks) {
    work.held = true;
    work.waitingFor = 1;
  } else {
    work.after = {word.lastWrite.work};
  }
  wait.work = driver().submit(*stream, std::move(work), driver().machine.costs.event);
  if (blocks) word.blocked.push_back(wait);
}

HUVM_STREAM_CALL(cuStreamWriteValue32_v2, _ptsz, CUstream handle, CUdeviceptr address, std::uint32_t value,
                 unsigned flags) {
  require(flags <= CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER, "unknown flags");
  Driver& state = driver();
  const auto stream = state.stream(handle);
  checkWord(stream->context, address);
  Work work;
  work.effect = [&context = stream->context, address, value] { store(context, address, value); };
  const WorkPtr write = state.submit(*stream, std::move(work), state.machine.costs.event);

  Word& word = wordAt(address);
  word.lastWrite = {write, value};
  std::erase_if(word.blocked, [&](const Operation& wait) {
    if (!satisfies(value, wait) || comesAfter(*write, *wait.work)) return false;
    wait.work->held = false;
    wait.work->after.push_back(write);
    state.clock.release(wait.work, *write);
    return true;
  });
  state.workReleased.notify_all();
}

/// This wakes no wait.
HUVM_STREAM_CALL(cuStreamWriteValue64_v2, _ptsz, CUstream handle, CUdeviceptr address, std::uint64_t value,
                 unsigned flags) {
  require(flags <= CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER && address % sizeof value == 0, "bad flags or alignment");
  const auto stream = driver().stream(handle);
  checkWord(stream->context, address);
  Work work;
  work.effect = [&context = stream->context, address, value] { store(context, address, value); };
  driver().submit(*stream, std::move(work), driver().machine.costs.event);
}

}  // namespace huvm::emulator
