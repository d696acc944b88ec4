#include "intercept/devices.h"

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdlib>
#include <string>
#include <vector>

#include "base/config.h"
#include "base/lock.h"

namespace huvm {
namespace {

constexpr const char* kVariable = "CUDA_VISIBLE_DEVICES";
constexpr int kMaxDevices = 32;

std::atomic<int> visible{INT_MAX};

bool isOrdinal(const std::string& entry) {
  return !entry.empty() && entry.size() < 4 && entry.find_first_not_of("0123456789") == std::string::npos;
}

bool isUuid(const std::string& entry) { return entry.starts_with("GPU-"); }

/// The driver takes ordinals or UUIDs, but not both, and none twice. It stops at the first ordinal that does not exist.
std::string donorsToAppend(const std::vector<std::string>& own) {
  std::string more;
  if (std::ranges::all_of(own, isOrdinal)) {
    for (int ordinal = 0; ordinal < kMaxDevices; ++ordinal) {
      const auto same = [&](const std::string& entry) { return std::stoi(entry) == ordinal; };
      if (std::ranges::none_of(own, same)) more += "," + std::to_string(ordinal);
    }
  } else if (std::ranges::all_of(own, isUuid)) {
    for (const std::string& uuid : config().donorGpus) {
      if (std::ranges::none_of(own, [&](const std::string& entry) { return uuid.starts_with(entry); }))
        more += "," + uuid;
    }
  }
  return more;
}

}  // namespace

int visibleDevices() { return visible; }

CUresult init(CUresult (*real)(unsigned), unsigned flags) {
  static Mutex mutex(Rank::alone);
  static bool done = false;
  const std::lock_guard lock(mutex);
  const char* value = std::getenv(kVariable);
  if (config().donorGpus.empty() || done || value == nullptr || *value == '\0') return real(flags);

  // The driver reads the variable once, in this call.
  const std::string own = value;
  const std::vector<std::string> entries = splitAtCommas(own);
  const std::string more = donorsToAppend(entries);
  if (!more.empty()) visible = static_cast<int>(entries.size());
  setenv(kVariable, (own.substr(0, own.find_last_not_of(',') + 1) + more).c_str(), 1);
  const CUresult result = real(flags);
  setenv(kVariable, own.c_str(), 1);
  done = result == CUDA_SUCCESS;
  return result;
}

CUresult deviceGetCount(CUresult (*real)(int*), int* count) {
  const CUresult result = real(count);
  if (result == CUDA_SUCCESS) *count = std::min(*count, visibleDevices());
  return result;
}

CUresult deviceGet(CUresult (*real)(CUdevice*, int), CUdevice* device, int ordinal) {
  return real(device, ordinal < visibleDevices() ? ordinal : -1);
}

}  // namespace huvm
