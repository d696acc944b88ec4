#include "intercept/batches.h"

#include <algorithm>
#include <array>
#include <span>

#include "intercept/footprint.h"

namespace huvm {
namespace {

Launch launchOfBatch(const CopyBatch& batch, Kernel kind) {
  Launch launch = launchOf(kind);
  // What it copies may be a table.
  launch.writesValues = true;
  for (std::size_t at = 0; at < batch.count; ++at) {
    if (isOurs(batch.to[at])) launch.pointers.push_back({batch.to[at]});
    if (isOurs(batch.from[at])) launch.pointers.push_back({batch.from[at], kNoSite, false});
  }
  return launch;
}

/// The index after each part. The driver keeps no order among a batch's copies, so it can be cut anywhere.
std::vector<std::size_t> endsOfParts(const CopyBatch& batch, const Launch& whole) {
  const std::span firsts(batch.firsts, batch.firsts != nullptr ? batch.attributeCount : 0);
  const bool isValid = batch.sizes != nullptr && batch.attributes != nullptr && !firsts.empty() && firsts[0] == 0 &&
                       std::ranges::is_sorted(firsts) && firsts.back() < batch.count;
  const Lock lock(pagingMutex());
  if (!isValid || Footprint(whole).share() <= Footprint::kMostShare) return {batch.count};
  std::vector<std::size_t> ends;
  Footprint part;
  for (std::size_t at = 0; at < batch.count; ++at) {
    const bool beginsPart = part.beginsNext(std::array{batch.to[at], batch.from[at]});
    if (beginsPart || (at > 0 && std::ranges::binary_search(firsts, at))) ends.push_back(at);
  }
  ends.push_back(batch.count);
  return ends;
}

}  // namespace

CUresult copyBatch(const CopyBatch& batch, CUstream stream, Kernel kind, std::size_t* failed,
                   const std::function<CUresult(const CopyBatch&)>& enqueue) {
  if (!Process::get().active || batch.to == nullptr || batch.from == nullptr) return enqueue(batch);
  const auto serveAll = [&](const CopyBatch& copies, Launch launch) {
    const auto call = [&] { return enqueue(copies); };
    return serveOrCapture(std::move(launch), stream, Call(call));
  };
  Launch whole = launchOfBatch(batch, kind);
  const std::vector<std::size_t> ends = endsOfParts(batch, whole);
  if (ends.size() == 1) return serveAll(batch, std::move(whole));

  constexpr std::size_t kFirst = 0;
  std::size_t begin = 0;
  for (const std::size_t end : ends) {
    const auto after = std::upper_bound(batch.firsts, batch.firsts + batch.attributeCount, begin) - batch.firsts;
    const CopyBatch part{batch.to + begin,
                         batch.from + begin,
                         batch.sizes + begin,
                         end - begin,
                         batch.attributes + after - 1,
                         &kFirst,
                         1};
    if (const CUresult result = serveAll(part, launchOfBatch(part, kind)); result != CUDA_SUCCESS) {
      if (failed != nullptr && *failed < part.count) *failed += begin;
      return result;
    }
    begin = end;
  }
  return CUDA_SUCCESS;
}

}  // namespace huvm
