#include <cstdio>

#include "emulator/driver/entry.h"

namespace huvm::emulator {
namespace {

const Gpu& describe(CUdevice device) { return driver().machine.gpus[driver().gpuOf(device)]; }

bool arePeers(CUdevice a, CUdevice b) { return driver().machine.arePeers(driver().gpuOf(a), driver().gpuOf(b)); }

/// Whatever is not listed is a feature that the emulator lacks, and reads 0.
int attributeOf(CUdevice device, int attribute) {
  const Gpu& gpu = describe(device);
  const std::map<int, int> values{
      {1, 1024},                                      // MAX_THREADS_PER_BLOCK
      {2, 1024},                                      // MAX_BLOCK_DIM_X
      {3, 1024},                                      // MAX_BLOCK_DIM_Y
      {4, 64},                                        // MAX_BLOCK_DIM_Z
      {5, INT32_MAX},                                 // MAX_GRID_DIM_X
      {6, 65535},                                     // MAX_GRID_DIM_Y
      {7, 65535},                                     // MAX_GRID_DIM_Z
      {10, 32},                                       // WARP_SIZE
      {11, INT32_MAX},                                // MAX_PITCH
      {15, 1},                                        // GPU_OVERLAP
      {16, 132},                                      // MULTIPROCESSOR_COUNT
      {19, 1},                                        // CAN_MAP_HOST_MEMORY
      {20, gpu.exclusive ? 3 : 0},                    // COMPUTE_MODE
      {33, Machine::pciBus(driver().gpuOf(device))},  // PCI_BUS_ID
      {40, 3},                                        // ASYNC_ENGINE_COUNT
      {41, 1},                                        // UNIFIED_ADDRESSING
      {75, 9},                                        // COMPUTE_CAPABILITY_MAJOR
      {78, 1},                                        // STREAM_PRIORITIES_SUPPORTED
      {91, 1},                                        // CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM
      {99, 1},                                        // HOST_REGISTER_SUPPORTED
      {102, 1},                                       // VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
      {115, 1},                                       // MEMORY_POOLS_SUPPORTED
      {134, gpu.numaNode},                            // HOST_NUMA_ID
      {141, 1},                                       // HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
      {145, 1},                                       // HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
  };
  require(attribute >= 1 && attribute <= 147, "unknown attribute");
  return values.contains(attribute) ? values.at(attribute) : 0;
}

}  // namespace

HUVM_CALL(cuDeviceGetCount, int* count) { given(count) = static_cast<int>(driver().visible.size()); }
HUVM_CALL(cuDeviceGet, CUdevice* device, int ordinal) { given(device) = driver().deviceOf(driver().gpuOf(ordinal)); }
HUVM_CALL(cuDeviceTotalMem_v2, std::size_t* bytes, CUdevice device) { given(bytes) = describe(device).memory; }
HUVM_CALL(cuDeviceGetAttribute, int* value, int attribute, CUdevice device) {
  given(value) = attributeOf(device, attribute);
}

HUVM_CALL(cuDeviceGetName, char* name, int length, CUdevice device) {
  require(length > 0, "no room for the name");
  std::snprintf(&given(name), length, "%s", describe(device).name.c_str());
}

HUVM_CALL(cuDeviceGetPCIBusId, char* id, int length, CUdevice device) {
  require(length > 0, "no room for the id");
  std::snprintf(&given(id), length, "0000:%02X:00.0", Machine::pciBus(driver().gpuOf(device)));
}

HUVM_CALL(cuDeviceGetUuid_v2, CUuuid* uuid, CUdevice device) {
  std::string digits = describe(device).uuid.substr(std::string_view("GPU").size());
  std::erase(digits, '-');
  for (std::size_t i = 0; i < sizeof(CUuuid); ++i) {
    given(uuid).bytes[i] = static_cast<char>(std::stoi(digits.substr(2 * i, 2), nullptr, 16));
  }
}
HUVM_ALIAS(cuDeviceGetUuid, cuDeviceGetUuid_v2);

HUVM_CALL(cuDeviceCanAccessPeer, int* can, CUdevice device, CUdevice peer) {
  given(can) = arePeers(device, peer) ? 1 : 0;
}

HUVM_CALL(cuDeviceGetP2PAttribute, int* value, int attribute, CUdevice from, CUdevice to) {
  constexpr int kPerformanceRank = 1, kAccess = 2, kNativeAtomics = 3, kLast = 5;
  require(from != to, "a device has no link to itself", CUDA_ERROR_INVALID_DEVICE);
  require(attribute >= kPerformanceRank && attribute <= kLast, "unknown attribute");
  given(value) = arePeers(from, to) && (attribute == kAccess || attribute == kNativeAtomics) ? 1 : 0;
}

}  // namespace huvm::emulator
