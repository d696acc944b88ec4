#include "emulator/driver/replay.h"

#include <utility>

#include "emulator/driver/access.h"

namespace huvm::emulator {
namespace {

constexpr std::size_t kPage = Storage::kPage;
constexpr std::size_t kStamp = Storage::kStamp;
/// A kernel gets 51 GB/s from mapped host memory where a copy gets 55.
constexpr double kKernelLinkOverhead = 55.0 / 51.0;

template <typename Change>
void update(Storage& storage, std::size_t offset, Change change) {
  std::uint64_t value = 0;
  storage.read(offset, &value, kStamp);
  change(value);
  storage.write(offset, &value, kStamp);
}

template <typename Visit>
void touchWords(const Context& context, CUdeviceptr address, std::size_t bytes, Visit visit) {
  if (address % kStamp != 0) throw Refusal{CUDA_ERROR_MISALIGNED_ADDRESS, "it is misaligned", address};
  touch({context, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, false}, address, bytes, visit);
}

template <typename Change>
void updateWord(const Context& context, CUdeviceptr address, Change change) {
  touchWords(context, address, kStamp,
             [&](Memory& memory, std::size_t offset, std::size_t) { update(memory.storage, offset, change); });
}

/// Returns the number of mismatches.
std::uint64_t restamp(const ReplayEntry& entry, bool counts, const Context& context) {
  if (entry.bytes == 0) return 0;
  const std::uint64_t expected = std::uint64_t{entry.expect} << 32;
  const std::uint64_t written = std::uint64_t{entry.write} << 32;
  std::uint64_t mismatches = 0;
  std::size_t done = 0;
  const std::size_t extent = (entry.bytes - 1) / kPage * kPage + kStamp;
  touchWords(context, entry.address, extent, [&](Memory& memory, std::size_t offset, std::size_t bytes) {
    const std::size_t first = roundUp(done, kPage) / kPage;
    const std::size_t end = roundUp(done + bytes, kPage) / kPage;
    offset += first * kPage - done;
    done += bytes;
    if (first == end) return;
    std::uint64_t wrong = 0;
    const auto visit = [&](std::uint64_t& stamp, std::uint64_t page) {
      wrong += stamp != (expected | page) ? 1 : 0;
      if (entry.write != 0) stamp = counts ? stamp + written : written | page;
    };
    if (std::uint64_t* stamps = memory.storage.stampsAt(offset)) {
      for (std::size_t page = first; page < end; ++page) visit(stamps[page - first], page);
    } else {
      for (std::size_t page = first; page < end; ++page) {
        update(memory.storage, offset + (page - first) * kPage, [&](std::uint64_t& stamp) { visit(stamp, page); });
      }
    }
    mismatches += wrong;
  });
  return entry.expect != 0 ? mismatches : 0;
}

void fillSpan(const Context& context, const ReplayEntry& first, CUdeviceptr end) {
  for (CUdeviceptr at = first.address; at < end; at += kStamp) {
    updateWord(context, at, [&](std::uint64_t& word) { word = std::uint64_t{first.write} << 32; });
  }
}

}  // namespace

void checkReplay(const std::string& name, const ReplayArguments& arguments) {
  require(arguments.count <= arguments.entries.size(), "the kernel takes at most 160 entries");
  const bool storesWord = name.find("publish") != std::string::npos || name.find("forward") != std::string::npos;
  require(arguments.count > 0 || name.find("random") == std::string::npos, "the kernel takes an entry");
  require(!storesWord || arguments.count == 2, "the kernel takes two entries");
}

Work replayWork(const std::string& name, const ReplayArguments& arguments, const Context& context) {
  const bool indirect = name.find("indirect") != std::string::npos;
  const bool publishes = name.find("publish") != std::string::npos;
  const bool forwards = name.find("forward") != std::string::npos;
  const bool counts = name.find("count") != std::string::npos;
  const bool isRandom = name.find("random") != std::string::npos;
  const CUdeviceptr errors = arguments.errors >> 63 != 0 ? ~arguments.errors : arguments.errors;
  std::vector entries(arguments.entries.begin(), arguments.entries.begin() + arguments.count);
  if (name.find("backwards") != std::string::npos && !entries.empty()) entries[0].address -= entries[0].bytes;
  const bool spans = name.find("span") != std::string::npos && entries.size() >= 2;
  Driver& state = driver();
  const int gpu = context.gpu;

  Work work;
  work.engine = computeEngine(gpu);
  work.addFlow(Links::compute(gpu), static_cast<double>(arguments.nanoseconds));
  // The kernel stands for one that reads all that it names, so what is not on the card has to cross a link.
  for (const ReplayEntry& entry : entries) {
    state.addresses.walk(entry.address, entry.bytes, [&](const Region& region, std::size_t, std::size_t bytes) {
      const Place place = region.memory->place;
      if (place == gpu || Driver::accessOf(region, context) == 0) return;
      work.addFlow(state.links.route(place, gpu, gpu), static_cast<double>(bytes) * kKernelLinkOverhead);
    });
  }
  work.effect = [&context, errors, entries = std::move(entries), indirect, publishes, forwards, counts, isRandom,
                 spans] {
    if (spans) fillSpan(context, entries[0], entries[1].address);
    if (publishes || forwards) {
      std::uint64_t stored = entries[1].address;
      if (forwards) updateWord(context, entries[1].address, [&](const std::uint64_t& word) { stored = word; });
      return updateWord(context, entries[0].address, [&](std::uint64_t& word) { word = stored; });
    }
    static std::uint64_t draws = 0;
    if (isRandom) updateWord(context, entries[0].address + kStamp, [](std::uint64_t& word) { word = ++draws; });
    std::uint64_t mismatches = 0;
    bool isCounter = counts;
    for (ReplayEntry entry : entries) {
      if (indirect) updateWord(context, entry.address, [&](const std::uint64_t& word) { entry.address = word; });
      mismatches += restamp(entry, std::exchange(isCounter, false), context);
    }
    if (mismatches > 0) updateWord(context, errors, [&](std::uint64_t& count) { count += mismatches; });
  };
  return work;
}

}  // namespace huvm::emulator
