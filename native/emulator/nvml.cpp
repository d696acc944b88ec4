// The stand-in for libnvidia-ml.so.1: the machine's description, and the ledger as it is now.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <memory>
#include <mutex>

#include "emulator/machine/ledger.h"
#include "emulator/refusal.h"

namespace huvm::emulator {
namespace {

enum Result : int {
  kSuccess = 0,
  kUninitialized = 1,
  kInvalidArgument = 2,
  kNotSupported = 3,
  kNotFound = 6,
  kInsufficientSize = 7,
  kDriverNotLoaded = 9,
  kGpuIsLost = 15,
};

using Device = const Gpu*;

struct MemoryInfo {
  std::uint64_t total, free, used;
};
struct ProcessInfo {
  unsigned pid;
  std::uint64_t usedGpuMemory;
  unsigned gpuInstanceId, computeInstanceId;
};
struct PciInfo {
  std::array<char, 16> busIdLegacy;
  unsigned domain, bus, device, pciDeviceId, pciSubSystemId;
  std::array<char, 32> busId;
};
struct Utilization {
  unsigned gpu, memory;
};

struct Session {
  Machine machine = Machine::fromEnvironment();
  Ledger ledger{machine};
};

constexpr unsigned kMaxNvLinks = 18;
constexpr int kNvSwitch = -1;

std::mutex mutex;
int initialised = 0;
/// Never destroyed, so that handles stay valid and calls during exit work.
Session* session = nullptr;

template <typename Body>
int answer(Body body) {
  const std::lock_guard lock(mutex);
  try {
    require(initialised > 0, "", kUninitialized);
    body();
    return kSuccess;
  } catch (const Refusal& refusal) {
    return refusal.code;
  }
}

template <typename T>
T& out(T* pointer) {
  if (pointer == nullptr) throw Refusal{kInvalidArgument, ""};
  return *pointer;
}

int indexOf(Device device) {
  for (int gpu = 0; gpu < session->machine.gpuCount(); ++gpu) {
    if (device != &session->machine.gpus[gpu]) continue;
    require((session->ledger.lost() >> gpu & 1) == 0, "", kGpuIsLost);
    return gpu;
  }
  throw Refusal{kInvalidArgument, ""};
}

const Gpu& gpuOf(Device device) { return session->machine.gpus[indexOf(device)]; }

void writeText(const std::string& text, char* buffer, unsigned length) {
  require(text.size() < length, "", kInsufficientSize);
  std::memcpy(&out(buffer), text.c_str(), text.size() + 1);
}

PciInfo pciInfoOf(int gpu) {
  PciInfo info{};
  // An NVSwitch that the host cannot see has all bits set.
  info.bus = gpu == kNvSwitch ? 0xff : Machine::pciBus(gpu) & 0xff;
  info.pciDeviceId = 0x10de;
  std::snprintf(info.busIdLegacy.data(), info.busIdLegacy.size(), "0000:%02X:00.0", info.bus);
  std::snprintf(info.busId.data(), info.busId.size(), "00000000:%02X:00.0", info.bus);
  return info;
}

/// Each generation doubles the rate of sixteen lanes, and the fifth achieves 55 GB/s.
unsigned pcieGeneration(Device device) {
  return std::clamp<long>(5 + std::lround(std::log2(gpuOf(device).hostRate / 55)), 1, 6);
}

/// The GPU at the far end of an NVLink, or kNvSwitch.
int remoteOf(Device device, unsigned link) {
  require(link < kMaxNvLinks, "", kInvalidArgument);
  const Gpu& gpu = gpuOf(device);
  // All eighteen links achieve 375 GB/s.
  if (link < std::ceil(session->machine.switchRate / 375 * kMaxNvLinks - 1e-6)) return kNvSwitch;
  int remaining = static_cast<int>(link);
  for (int peer = 0; peer < session->machine.gpuCount(); ++peer) {
    remaining -= gpu.peers[peer].links;
    if (remaining < 0) return peer;
  }
  throw Refusal{kNotSupported, ""};
}

unsigned commonAncestor(const Gpu& a, const Gpu& b) {
  constexpr unsigned kInternal = 0, kSingleSwitch = 10, kNode = 40, kSystem = 50;
  if (&a == &b) return kInternal;
  if (a.pcieSwitch == b.pcieSwitch) return kSingleSwitch;
  return a.numaNode == b.numaNode ? kNode : kSystem;
}

MemoryInfo memoryOf(Device device) {
  const std::uint64_t total = gpuOf(device).memory;
  const std::uint64_t used = std::min(total, session->ledger.used(indexOf(device)));
  return {total, total - used, used};
}

void listProcesses(int gpu, unsigned& count, ProcessInfo* processes) {
  const auto users = session->ledger.users(gpu);
  const bool fits = users.size() <= count;
  count = users.size();
  require(fits, "", kInsufficientSize);
  for (const Ledger::Account* user : users)
    out(processes++) = {static_cast<unsigned>(user->pid), user->bytes[gpu], ~0U, ~0U};
}

Utilization utilizationOf(int gpu) {
  require(!session->machine.gpus[gpu].mig, "", kNotSupported);
  const auto computing = [&](const Ledger::Account* user) { return user->computing[gpu].load(); };
  return {std::ranges::any_of(session->ledger.users(gpu), computing) ? 100U : 0U, 0};
}

Device deviceAt(std::size_t index, int otherwise) {
  require(index < session->machine.gpus.size(), "", otherwise);
  return &gpuOf(&session->machine.gpus[index]);
}

Device deviceWith(const char* uuid) {
  const auto& gpus = session->machine.gpus;
  return deviceAt(std::ranges::find(gpus, std::string(&out(uuid)), &Gpu::uuid) - gpus.begin(), kNotFound);
}

void writeAffinity(const Gpu& gpu, unsigned words, unsigned long* nodes, unsigned scope) {
  require(words > 0 && scope <= 1, "", kInvalidArgument);
  std::fill_n(&out(nodes), words, 0);
  *nodes = 1UL << gpu.numaNode;
}

}  // namespace

#define HUVM_NVML_EXPORT extern "C" __attribute__((visibility("default")))
#define HUVM_NVML(symbol, parameters, ...) \
  HUVM_NVML_EXPORT int symbol parameters { \
    return answer([&] { __VA_ARGS__; });   \
  }

HUVM_NVML_EXPORT int nvmlInit_v2() {
  const std::lock_guard lock(mutex);
  try {
    if (initialised == 0) session = new Session;
  } catch (const std::exception& error) {
    say("%s", error.what());
    return kDriverNotLoaded;
  }
  ++initialised;
  return kSuccess;
}

HUVM_NVML_EXPORT int nvmlInitWithFlags(unsigned /*flags*/) { return nvmlInit_v2(); }

HUVM_NVML_EXPORT const char* nvmlErrorString(int result) {
  switch (result) {
    case kSuccess:
      return "Success";
    case kUninitialized:
      return "Uninitialized";
    case kInvalidArgument:
      return "Invalid Argument";
    case kNotSupported:
      return "Not Supported";
    case kNotFound:
      return "Not Found";
    case kInsufficientSize:
      return "Insufficient Size";
    case kDriverNotLoaded:
      return "Driver Not Loaded";
    case kGpuIsLost:
      return "GPU is lost";
    default:
      return "Unknown Error";
  }
}

// clang-format off
HUVM_NVML(nvmlShutdown, (), --initialised)
HUVM_NVML(nvmlSystemGetDriverVersion, (char* text, unsigned length),
  writeText(session->machine.driverVersion, text, length))
HUVM_NVML(nvmlSystemGetCudaDriverVersion, (int* version), out(version) = session->machine.cudaVersion)
HUVM_NVML(nvmlSystemGetCudaDriverVersion_v2, (int* version), out(version) = session->machine.cudaVersion)

HUVM_NVML(nvmlDeviceGetCount_v2, (unsigned* count), out(count) = session->machine.gpuCount())
HUVM_NVML(nvmlDeviceGetHandleByIndex_v2, (unsigned index, Device* device),
  out(device) = deviceAt(index, kInvalidArgument))
HUVM_NVML(nvmlDeviceGetHandleByUUID, (const char* uuid, Device* device), out(device) = deviceWith(uuid))
HUVM_NVML(nvmlDeviceGetIndex, (Device device, unsigned* index), out(index) = indexOf(device))
HUVM_NVML(nvmlDeviceGetUUID, (Device device, char* text, unsigned length), writeText(gpuOf(device).uuid, text, length))
HUVM_NVML(nvmlDeviceGetName, (Device device, char* text, unsigned length), writeText(gpuOf(device).name, text, length))
HUVM_NVML(nvmlDeviceGetComputeMode, (Device device, int* mode), out(mode) = gpuOf(device).exclusive ? 3 : 0)
HUVM_NVML(nvmlDeviceGetMigMode, (Device device, unsigned* current, unsigned* pending),
  out(current) = out(pending) = gpuOf(device).mig ? 1 : 0)

HUVM_NVML(nvmlDeviceGetMemoryInfo, (Device device, MemoryInfo* memory), out(memory) = memoryOf(device))
HUVM_NVML(nvmlDeviceGetComputeRunningProcesses_v3, (Device device, unsigned* count, ProcessInfo* processes),
  listProcesses(indexOf(device), out(count), processes))
HUVM_NVML(nvmlDeviceGetUtilizationRates, (Device device, Utilization* rates),
  out(rates) = utilizationOf(indexOf(device)))

HUVM_NVML(nvmlDeviceGetPciInfo_v3, (Device device, PciInfo* info), out(info) = pciInfoOf(indexOf(device)))
HUVM_NVML(nvmlDeviceGetMaxPcieLinkGeneration, (Device device, unsigned* value), out(value) = pcieGeneration(device))
HUVM_NVML(nvmlDeviceGetCurrPcieLinkGeneration, (Device device, unsigned* value), out(value) = pcieGeneration(device))
HUVM_NVML(nvmlDeviceGetMaxPcieLinkWidth, (Device device, unsigned* lanes), indexOf(device); out(lanes) = 16)
HUVM_NVML(nvmlDeviceGetCurrPcieLinkWidth, (Device device, unsigned* lanes), indexOf(device); out(lanes) = 16)
HUVM_NVML(nvmlDeviceGetTopologyCommonAncestor, (Device a, Device b, unsigned* level),
  out(level) = commonAncestor(gpuOf(a), gpuOf(b)))
// It is for GPUs that are NUMA nodes themselves, and does not give the nearest one.
HUVM_NVML(nvmlDeviceGetNumaNodeId, (Device device, unsigned*), indexOf(device); throw Refusal{kNotSupported, ""})
HUVM_NVML(nvmlDeviceGetMemoryAffinity, (Device device, unsigned words, unsigned long* nodes, unsigned scope),
  writeAffinity(gpuOf(device), words, nodes, scope))

HUVM_NVML(nvmlDeviceGetNvLinkState, (Device device, unsigned link, int* active), remoteOf(device, link); out(active) = 1)
// In nvmlNvlinkVersion_t, 6 is NVLink 4.0 and 2 is 2.0.
HUVM_NVML(nvmlDeviceGetNvLinkVersion, (Device device, unsigned link, unsigned* version),
  out(version) = remoteOf(device, link) == kNvSwitch ? 6 : 2)
HUVM_NVML(nvmlDeviceGetNvLinkRemotePciInfo_v2, (Device device, unsigned link, PciInfo* info),
  out(info) = pciInfoOf(remoteOf(device, link)))
// 2 is a switch and 0 a GPU.
HUVM_NVML(nvmlDeviceGetNvLinkRemoteDeviceType, (Device device, unsigned link, int* type),
  out(type) = remoteOf(device, link) == kNvSwitch ? 2 : 0)
// 0 is "OK" and 5 "not supported".
HUVM_NVML(nvmlDeviceGetP2PStatus, (Device a, Device b, unsigned capability, int* status),
  require(capability <= 4, "", kInvalidArgument);
  out(status) = a == b || session->machine.arePeers(indexOf(a), indexOf(b)) ? 0 : 5)
// clang-format on

}  // namespace huvm::emulator
