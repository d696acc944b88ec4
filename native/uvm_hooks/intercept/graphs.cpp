#include "intercept/graphs.h"

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

#include "intercept/graph_memory.h"
#include "intercept/room.h"

namespace huvm {
namespace {

/// An executable graph.
struct Instance {
  /// An update may be of a node that is not here: one in a child graph, or of the graph before the last whole update.
  /// What that node named before then stays named.
  std::unordered_map<CUgraphNode, Contents> nodes;
  /// This stays so, whatever the host does to the node.
  bool isUpdatedByDevice = false;
  /// All nodes together, until one changes.
  std::optional<Launch> whole;
};

/// Guarded by the paging mutex.
std::unordered_map<CUgraphExec, Instance>& instances() {
  static auto& table = *new std::unordered_map<CUgraphExec, Instance>;
  return table;
}

/// A kernel of any graph can launch such a graph, and that cannot be seen.
std::atomic<bool> hasDeviceGraphs = false;

/// A graph that is not known names every block. This may release the lock.
Launch launchOfGraph(CUgraphExec exec, Lock& lock) {
  const auto found = instances().find(exec);
  if (found != instances().end() && found->second.whole) return *found->second.whole;
  Contents all;
  all.launch.namesAll = found == instances().end() || found->second.isUpdatedByDevice;
  if (found != instances().end()) {
    for (const auto& [handle, node] : found->second.nodes) all.add(node);
  }
  std::vector<Pointer>& pointers = all.launch.pointers;
  const auto key = [](const Pointer& pointer) { return std::tuple(pointer.address, pointer.site, pointer.mayWrite); };
  std::ranges::sort(pointers, {}, key);
  const auto isSame = [&](const Pointer& one, const Pointer& other) { return key(one) == key(other); };
  pointers.erase(std::unique(pointers.begin(), pointers.end(), isSame), pointers.end());

  // With other kernels in its nodes it is another graph, and has another trial.
  Contents whole{launchOf(callUnlocked(lock, [&] { return describeGraph(all.kernels); }))};
  whole.add(all);
  if (const auto still = instances().find(exec); still != instances().end()) still->second.whole = whole.launch;
  return whole.launch;
}

}  // namespace

CUresult instantiate(Call call, const CUgraphExec* exec, CUgraph graph, std::uint64_t flags) {
  const auto mapped = [&] { return withAllMapped(call); };
  check(withRoom(Call(mapped)));
  if ((flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) != 0) hasDeviceGraphs = true;
  {
    const Lock lock(pagingMutex());
    instances().erase(*exec);
  }
  resultOf([&] {
    Instance instance;
    for (CUgraphNode handle : nodesOf(graph)) {
      if ((instance.nodes[handle] = contentsOf(handle)).isUpdatedByDevice) instance.isUpdatedByDevice = true;
    }
    const Lock lock(pagingMutex());
    instances().emplace(*exec, std::move(instance));
    return CUDA_SUCCESS;
  });
  return CUDA_SUCCESS;
}

CUresult updateNode(Call call, CUgraphExec exec, CUgraphNode handle, Node node) {
  check(node.type == CU_GRAPH_NODE_TYPE_KERNEL ? call() : withAllMapped(call));
  Contents contents = contentsOf(node);
  const Lock lock(pagingMutex());
  if (const auto found = instances().find(exec); found != instances().end()) {
    found->second.nodes[handle] = std::move(contents);
    found->second.whole.reset();
  }
  return CUDA_SUCCESS;
}

CUresult launchGraph(Call call, CUgraphExec exec, CUstream stream) {
  if (!Process::get().active || Process::get().isCapturing(stream)) return call();
  Lock lock(pagingMutex());
  Launch launch = launchOfGraph(exec, lock);
  launch.namesAll = launch.namesAll || hasDeviceGraphs;
  GraphMemory::get().launching(launch);
  lock.unlock();
  return serve(std::move(launch), stream, call);
}

CUresult destroyGraph(Call call, CUgraphExec exec) {
  {
    const Lock lock(pagingMutex());
    instances().erase(exec);
  }
  return call();
}

}  // namespace huvm
