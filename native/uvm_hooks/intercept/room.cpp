#include "intercept/room.h"

#include "base/gate.h"
#include "intercept/process.h"

namespace huvm {
namespace {

bool yield(std::size_t bytes) {
  Lock lock(pagingMutex());
  const std::shared_ptr<Context> context = Process::get().findContext(currentContext());
  const BesideCapture scope;
  return context && context->steward().yield(bytes, lock);
}

}  // namespace

CUresult withRoom(Call call) {
  CUresult result = call();
  for (std::size_t bytes = 32 * kMiB; result == CUDA_ERROR_OUT_OF_MEMORY && yield(bytes); bytes *= 2) result = call();
  return result;
}

CUresult withMapped(const Launch& launch, Call call) {
  if (!Process::get().active) return call();
  Lock lock(pagingMutex());
  const Gate::Pass pass(lock);
  const std::vector<std::shared_ptr<Context>> contexts = Process::get().contexts();
  std::size_t begun = 0;
  const CUresult result = resultOf([&] {
    for (; begun < contexts.size(); ++begun) {
      const BesideCapture scope;
      contexts[begun]->arena().beginLookup(launch, lock);
    }
    const Unlocked unlocked(lock);
    return call();
  });
  while (begun > 0) contexts[--begun]->arena().endLookup();
  return result;
}

CUresult withAllMapped(Call call) {
  Launch all;
  all.namesAll = true;
  return withMapped(all, call);
}

}  // namespace huvm
