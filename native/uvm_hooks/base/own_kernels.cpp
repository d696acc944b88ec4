#include "base/own_kernels.h"

#include <cstring>
#include <vector>

#include "base/driver.h"
#include "base/log.h"

namespace huvm {
namespace {

struct Alarm {
  CUcontext context;
  const std::uint64_t* word;
  const char* complaint;
};

std::vector<Alarm>& alarms() {
  static auto& all = *new std::vector<Alarm>;
  return all;
}

}  // namespace

CUmodule loadOwnModule(CUcontext context, const char* ptx) {
  const InContext scope(context);
  const BesideCapture relaxed;
  CUmodule module = nullptr;
  const CUresult result = driver().moduleLoadData(&module, ptx);
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_OUT_OF_MEMORY) {
    say("the driver did not compile a kernel of huvm's own (CUDA error %d)", result);
  }
  check(result);
  return module;
}

void* pinResults(CUcontext context, std::size_t bytes) {
  const InContext scope(context);
  const BesideCapture relaxed;
  void* memory = nullptr;
  check(driver().memHostAlloc(&memory, bytes, 0));
  return std::memset(memory, 0, bytes);
}

void Alarms::watch(CUcontext context, const std::uint64_t& alarm, const char* complaint) {
  alarms().push_back({context, &alarm, complaint});
}

void Alarms::forget(CUcontext context) {
  std::erase_if(alarms(), [&](const Alarm& alarm) { return alarm.context == context; });
}

void Alarms::stopJobIfRaised() {
  for (const Alarm& alarm : alarms()) {
    const std::uint64_t name = __atomic_load_n(alarm.word, __ATOMIC_RELAXED);
    if (name != 0) stopJob(*reinterpret_cast<const std::string*>(name) + " " + alarm.complaint);
  }
}

}  // namespace huvm
