#include "emulator/driver/scan.h"

#include <span>

#include "emulator/driver/access.h"

namespace huvm::emulator {
namespace {

bool isHit(std::uint64_t word, const ScanArguments& arguments) {
  const auto holds = [&](ScanArguments::Known known) { return word - known.address < known.bytes; };
  return word - arguments.space < arguments.usedBytes &&
         std::ranges::none_of(std::span(arguments.known).first(arguments.knownCount), holds);
}

void run(const ScanArguments& arguments, const Context& context) {
  std::vector<std::uint64_t> hits;
  std::uint32_t misses = 0;
  const auto judge = [&](std::uint64_t word, std::size_t) {
    if (word - arguments.space >= arguments.spaceBytes) return;
    if (isHit(word, arguments)) hits.push_back(word);
    if (word - arguments.space >= arguments.usedBytes) ++misses;
  };
  touch({context, CU_MEM_ACCESS_FLAGS_PROT_READ, false}, arguments.table, arguments.words * sizeof(std::uint64_t),
        [&](Memory& memory, std::size_t offset, std::size_t bytes) { memory.storage.eachWord(offset, bytes, judge); });

  // The report is in pinned memory, which the CPU can use.
  touch({context, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, false}, arguments.report, sizeof(ScanReport),
        [](Memory&, std::size_t, std::size_t) {});
  auto& report = *static_cast<ScanReport*>(pointerTo(arguments.report));
  if (arguments.alarm != 0) {
    if (std::ranges::all_of(hits, mayBeTwoSizes)) return;
    __atomic_store_n(&report.alarm, arguments.alarm, __ATOMIC_RELAXED);
    throw Refusal{CUDA_ERROR_LAUNCH_FAILED, "a guard of the hook's has fired", arguments.table};
  }
  for (const std::uint64_t word : hits) {
    if (report.hits < report.words.size()) report.words[report.hits] = word;
    ++report.hits;
  }
  report.misses += misses;
}

}  // namespace

Work scanWork(const ScanArguments& arguments, const Context& context) {
  require(arguments.knownCount <= arguments.known.size() && arguments.table % sizeof(std::uint64_t) == 0,
          "too many known extents, or a table that is not aligned");
  Work work;
  work.engine = computeEngine(context.gpu);
  // It only reads, so it is taken to be twice as fast as a copy within the card.
  const auto bytes = static_cast<double>(arguments.words * sizeof(std::uint64_t));
  work.addFlow(driver().links.route(context.gpu, context.gpu, context.gpu), bytes / 2);
  work.effect = [arguments, &context] { run(arguments, context); };
  return work;
}

}  // namespace huvm::emulator
