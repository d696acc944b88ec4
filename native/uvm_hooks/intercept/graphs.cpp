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
  const Kernel* kind = nullptr;
  /// An update may be of a node that is not here: one in a child graph, or of the graph before the last whole update.
  /// What that node named before then stays named.
  std::unordered_map<CUgraphNode, Named> nodes;
  /// All of them together, until one changes.
  std::optional<Named> whole;

  const Named& named() {
    if (whole) return *whole;
    Named& all = whole.emplace();
    for (const auto& [handle, one] : nodes) all.add(one);
    std::vector<CUdeviceptr>& addresses = all.launch.addresses;
    std::ranges::sort(addresses);
    addresses.erase(std::unique(addresses.begin(), addresses.end()), addresses.end());
    return all;
  }
};

/// Guarded by the paging mutex.
std::unordered_map<CUgraphExec, Instance>& instances() {
  static auto& table = *new std::unordered_map<CUgraphExec, Instance>;
  return table;
}

/// A kernel of any graph can launch such a graph, and that cannot be seen.
std::atomic<bool> hasDeviceGraphs = false;

/// As the plain copies do. A node's source may be gone if the node has been replaced, so only pinned memory is read.
void carryTables(const std::vector<Named::Copy>& copies, Launch& launch) {
  Tables& tables = Process::get().tables;
  // The nodes' order is not known, and a table is uploaded before it is copied on.
  for (const bool onCard : {false, true}) {
    for (const auto [to, from, bytes] : copies) {
      if (isOurs(from) != onCard) continue;
      std::vector<CUdeviceptr> targets =
          onCard ? tables.read({from, bytes}) : tables.readPinned({from, Tables::headOf(bytes)});
      std::ranges::copy(targets, std::back_inserter(launch.addresses));
      if (!targets.empty()) tables.write({to, bytes}, std::move(targets));
    }
  }
}

}  // namespace

CUresult instantiate(Call call, const CUgraphExec* exec, CUgraph graph, std::uint64_t flags) {
  const auto mapped = [&] { return withAllMapped(call); };
  check(withRoom(Call(mapped)));
  if ((flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) != 0) hasDeviceGraphs = true;
  {
    // A graph that is not known names every block.
    const Lock lock(pagingMutex());
    instances().erase(*exec);
  }
  guarded([&] {
    Instance instance;
    for (CUgraphNode handle : nodesOf(graph)) instance.nodes.emplace(handle, namedBy(handle));
    instance.kind = &describeGraph(instance.named().kernels);
    const Lock lock(pagingMutex());
    instances().emplace(*exec, std::move(instance));
    return CUDA_SUCCESS;
  });
  return CUDA_SUCCESS;
}

CUresult updateNode(Call call, CUgraphExec exec, CUgraphNode handle, Node node) {
  check(node.type == CU_GRAPH_NODE_TYPE_KERNEL ? call() : withAllMapped(call));
  Named named = namedBy(node);
  const Lock lock(pagingMutex());
  if (const auto found = instances().find(exec); found != instances().end()) {
    found->second.nodes[handle] = std::move(named);
    found->second.whole.reset();
  }
  return CUDA_SUCCESS;
}

CUresult launchGraph(Call call, CUgraphExec exec, CUstream stream) {
  static const Kernel& unread = describeGraph({});
  if (!Process::get().active || Process::get().isCapturing(stream)) return call();
  Lock lock(pagingMutex());
  const auto found = instances().find(exec);
  Named all{launchOf(found != instances().end() ? *found->second.kind : unread)};
  Launch& launch = all.launch;
  launch.namesAll = hasDeviceGraphs || found == instances().end();
  if (found != instances().end()) all.add(found->second.named());
  GraphMemory::get().launching(launch);
  carryTables(all.copies, launch);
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
