#include "intercept/arguments.h"

#include <emmintrin.h>

#include <cstring>

#include "intercept/nccl.h"
#include "intercept/process.h"

namespace huvm {
namespace {

Site shifted(Site site, std::size_t bytes) { return site != kNoSite ? site + (bytes << 1) : kNoSite; }

CUdeviceptr wordAt(const void* data, std::size_t at) {
  CUdeviceptr word = 0;
  std::memcpy(&word, static_cast<const char*>(data) + at, sizeof word);
  return word;
}

void addHostPointers(const void* data, std::size_t bytes, Site site, Launch& launch) {
  const Extent span = Process::get().sight().outside().pinnedSpan();
  for (std::size_t at = 0; data != nullptr && at + sizeof(CUdeviceptr) <= bytes; at += sizeof(CUdeviceptr)) {
    if (wordAt(data, at) - span.address < span.bytes)
      launch.hostPointers.push_back({wordAt(data, at), shifted(site, at)});
  }
}

}  // namespace

Launch launchOf(Kernel kernel) {
  Launch launch;
  launch.kind = kernel.kind->id;
  launch.name = &kernel.kind->name;
  launch.contents = &kernel.kind->contents;
  launch.code = kernel.code;
  launch.familyCode = kernel.kind->familyCode;
  launch.followsPointers = kernel.kind->followsPointers;
  launch.isCollective = kernel.kind->isCollective;
  launch.mayWait = kernel.kind->mayWait;
  launch.pointers.reserve(16);
  return launch;
}

void addPointers(const void* data, std::size_t bytes, Site site, Launch& launch, std::uint32_t position) {
  if (data == nullptr || bytes < sizeof(CUdeviceptr)) return;
  const Extent space = addressSpace();
  const auto* begin = static_cast<const char*>(data);
  const auto look = [&](std::size_t at) {
    const CUdeviceptr word = wordAt(data, at);
    if (word - space.address >= space.bytes) return;
    launch.pointers.push_back({word, shifted(site, at), true, static_cast<std::uint32_t>(position + at)});
  };
  // Arguments run to kilobytes. An address's sixth byte has one of a few values, which rules out 16 offsets at a time.
  const __m128i lowest = _mm_set1_epi8(static_cast<char>(space.address >> 40));
  const __m128i spread =
      _mm_set1_epi8(static_cast<char>(((space.address + space.bytes) >> 40) - (space.address >> 40)));
  const std::size_t offsets = bytes - sizeof(CUdeviceptr) + 1;
  std::size_t at = 0;
  for (; at + 16 <= offsets; at += 16) {
    const __m128i above = _mm_sub_epi8(_mm_loadu_si128(reinterpret_cast<const __m128i*>(begin + at + 5)), lowest);
    unsigned hits = _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_min_epu8(above, spread), above));
    for (; hits != 0; hits &= hits - 1) look(at + __builtin_ctz(hits));
  }
  for (; at < offsets; ++at) look(at);
}

Launch readArguments(Kernel kernel, void** parameters, void** extra, const CUlaunchConfig& grid, bool isNode) {
  const Kind& kind = *kernel.kind;
  // Within a graph, any kernel may carry a table to a later one.
  const bool hasSites = !kind.isCollective && (kind.mayTakeTable || isNode);
  Launch launch = launchOf(kernel);
  const auto read = [&](const void* data, std::size_t bytes, std::size_t offset) {
    addPointers(data, bytes, hasSites ? siteOf(kernel, offset) : kNoSite, launch, offset);
    if (hasSites) addHostPointers(data, bytes, siteOf(kernel, offset), launch);
  };
  launch.namesAll = parameters != nullptr && !kind.readable;
  forEachArgument(kind, parameters, extra, read);
  if (kind.findLitter) {
    const Litter litter = kind.findLitter(parameters, grid);
    std::erase_if(launch.pointers, [&](const Pointer& pointer) { return litter.has(pointer.position); });
  }
  // Its buffers may be on several of this thread's devices, each of which waits for the others' launches.
  if (kind.isCollective && launch.pointers.empty() && (isNode || !addNcclBuffers(launch)))
    launch.namesAll = launch.mayWait = true;
  return launch;
}

Ends endsOf(const CUDA_MEMCPY3D& copy) {
  const auto base = [](int type, const void* host, CUdeviceptr device) {
    return type == CU_MEMORYTYPE_HOST ? reinterpret_cast<std::uintptr_t>(host) : device;
  };
  // The driver is free to describe a captured copy by a base that lies before the block.
  const CUdeviceptr to = base(copy.dstMemoryType, copy.dstHost, copy.dstDevice) +
                         (copy.dstZ * copy.dstHeight + copy.dstY) * copy.dstPitch + copy.dstXInBytes;
  const CUdeviceptr from = base(copy.srcMemoryType, copy.srcHost, copy.srcDevice) +
                           (copy.srcZ * copy.srcHeight + copy.srcY) * copy.srcPitch + copy.srcXInBytes;
  return {copy.dstMemoryType != CU_MEMORYTYPE_ARRAY ? to : 0, copy.srcMemoryType != CU_MEMORYTYPE_ARRAY ? from : 0};
}

}  // namespace huvm
