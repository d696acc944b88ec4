#include "base/card.h"

#include <algorithm>
#include <bit>
#include <cstdio>

#include "base/config.h"
#include "base/driver.h"
#include "base/host.h"
#include "base/log.h"
#include "base/sizes.h"

namespace huvm {
namespace {

std::string uuidOf(CUdevice device) {
  CUuuid uuid{};
  check(driver().deviceGetUuid(&uuid, device));
  std::string text = "GPU";
  for (int at = 0; at < 16; ++at) {
    const bool dash = at == 0 || at == 4 || at == 6 || at == 8 || at == 10;
    char digits[4];
    std::snprintf(digits, sizeof digits, dash ? "-%02x" : "%02x", static_cast<unsigned char>(uuid.bytes[at]));
    text += digits;
  }
  return text;
}

std::vector<DonorOffer> findDonors(const Card& card, int visibleDevices) {
  std::vector<DonorOffer> donors;
  for (const std::size_t bytes : config().loopbackPeers) donors.push_back({card.device, card.uuid, bytes});
  int count = 0;
  check(driver().deviceGetCount(&count));
  for (CUdevice device = 0; device < count; ++device) {
    int reachable = 0;
    if (device != card.device) driver().deviceCanAccessPeer(&reachable, card.device, device);
    if (reachable == 0) continue;
    const std::string uuid = uuidOf(device);
    if (device < visibleDevices || std::ranges::count(config().donorGpus, uuid) > 0)
      donors.push_back({device, uuid, 0});
  }
  return donors;
}

bool canCreateAt(CUmemLocation location) {
  const CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED, 0, location, nullptr, {}};
  CUmemGenericAllocationHandle handle = 0;
  const CUresult result = driver().memCreate(&handle, kPageBytes, &properties, 0);
  if (result == CUDA_SUCCESS) driver().memRelease(handle);
  return result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY;
}

}  // namespace

bool hasRoomOn(CUcontext context, std::size_t bytes) {
  const InContext scope(context);
  std::size_t free = 0;
  std::size_t total = 0;
  check(driver().memGetInfo(&free, &total));
  return free >= bytes + std::min(640 * kMiB, total / 16);
}

void Card::requireMapsHost() const {
  if (mapsHost) return;
  say("more than the budget is needed at once, and the driver cannot map host memory here (raise --gpu-memory, or "
      "give the container SYS_NICE)");
  throw DriverError{CUDA_ERROR_OUT_OF_MEMORY};
}

Card Card::inspect(CUcontext context, int visibleDevices) {
  const InContext scope(context);
  Card card{};
  card.context = context;
  check(driver().ctxGetDevice(&card.device));
  card.uuid = uuidOf(card.device);
  int node = 0;
  driver().deviceGetAttribute(&node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, card.device);
  card.host = {CU_MEM_LOCATION_TYPE_HOST_NUMA, std::max(node, 0)};
  card.mapsHost = canCreateAt(card.host);
  card.donors = findDonors(card, visibleDevices);

  std::size_t free = 0;
  std::size_t total = 0;
  check(driver().memGetInfo(&free, &total));
  for (const std::size_t bytes : config().loopbackPeers) free = excess(free, bytes);
  // The driver needs memory of its own later on, for lazily loaded modules and kernels' stacks.
  const std::size_t headroom = std::min({kGiB, total / 8, free / 2});
  card.initialBudget = std::min(config().gpuMemory.value_or(free - headroom), total);
  card.initialHostLimit = config().hostMemory.value_or(availableHostBytes() / 4 * 3);

  // Mapping costs the same for any size, so frames are as large as they can be while there are still hundreds.
  // What is free now may grow, once borrowers have left.
  const std::size_t scale = config().gpuMemory ? card.initialBudget : std::max(card.initialBudget, total / 8);
  card.frameBytes = std::clamp(std::bit_floor(scale / 256), kPageBytes, kMaxFrameBytes);
  return card;
}

}  // namespace huvm
