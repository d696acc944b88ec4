#include "intercept/graphs.h"

#include <algorithm>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/config.h"
#include "intercept/events.h"
#include "intercept/footprint.h"
#include "intercept/graph_memory.h"
#include "intercept/probe.h"
#include "intercept/room.h"
#include "intercept/unrolled_graph.h"

namespace huvm {
namespace {

/// The driver lets no two launches of an instance overlap, but does not know of those that go node by node. A launch
/// that is held up thus holds up the next one, whatever its stream.
struct LastLaunch {
  Fences done;
  bool wasHeldUp = false;

  void precede(Stream& stream) const {
    const auto wait = [&] { return stream.wait(done), CUDA_SUCCESS; };
    wasHeldUp && !done.pollOthers(&stream) ? holdUp(stream, Call(wait)) : check(wait());
  }
};

/// An executable graph.
struct Instance {
  /// An update may be of a node that is not here: one in a child graph, or of the graph before the last whole update.
  /// What that node named before then stays named.
  std::unordered_map<CUgraphNode, Contents> nodes;
  /// The captures that its graph came from.
  GraphMemory::Captures captures;
  /// Its nodes could not be listed, or a kernel can change one. This stays so, whatever the host does to a node.
  bool isUnreadable = false;
  /// All nodes together, until one changes.
  std::optional<Launch> whole;
  /// Only for a large graph that has not changed since it was instantiated.
  std::shared_ptr<UnrolledGraph> unrolled;
  /// Only launches that could have gone node by node, or were held up, are noted.
  LastLaunch lastLaunch;
};

/// Guarded by the paging mutex.
std::unordered_map<CUgraphExec, Instance>& instances() {
  static auto& table = *new std::unordered_map<CUgraphExec, Instance>;
  return table;
}

/// Set once a graph has been instantiated for launch from the device. A kernel of any graph can then launch it unseen.
std::atomic<bool> hasDeviceGraphs = false;

/// A graph that is not known names every block. This may release the lock.
Launch launchOfGraph(CUgraphExec exec, Lock& lock) {
  const auto found = instances().find(exec);
  if (found != instances().end() && found->second.whole) return *found->second.whole;
  Contents all;
  all.launch.namesAll = found == instances().end() || found->second.isUnreadable;
  if (found != instances().end()) {
    for (const auto& [handle, node] : found->second.nodes) all.add(node);
  }
  Launch whole = callUnlocked(lock, [&] { return all.asGraph(); });
  if (const auto still = instances().find(exec); still != instances().end()) still->second.whole = whole;
  return whole;
}

/// Makes a call after which `*exec` runs what `graph` holds now.
void readAfter(Call call, const CUgraphExec* exec, CUgraph graph, bool isNew) {
  const auto mapped = [&] { return withAllMapped(call); };
  check(withRoom(Call(mapped)));
  Instance instance;
  instance.isUnreadable = CUDA_SUCCESS != resultOf([&] {
                            for (CUgraphNode handle : nodesOf(graph)) instance.nodes[handle] = contentsOf(handle);
                            return CUDA_SUCCESS;
                          });
  std::set<CUgraph> graphs{graph};
  for (const auto& [handle, node] : instance.nodes) {
    instance.isUnreadable |= node.isUpdatedByDevice;
    graphs.insert(node.graphs.begin(), node.graphs.end());
  }
  const Lock lock(pagingMutex());
  instance.captures = GraphMemory::get().capturesOf(graphs);
  Empties::noteGraph();
  Instance& known = instances()[*exec];
  if (!isNew) instance.lastLaunch = known.lastLaunch;
  known = std::move(instance);
}

/// For an instance that is about to change or to go.
void discardUnrolled(CUgraphExec exec) {
  Lock lock(pagingMutex());
  const auto found = instances().find(exec);
  const auto unrolled = found != instances().end() ? std::move(found->second.unrolled) : nullptr;
  lock.unlock();
  if (unrolled) unrolled->destroy();
}

/// Behind work that waits for a later launch, the calls for a graph's nodes could block this thread for good, and no
/// block could move between them. This may release the lock.
bool staysHeldUp(Stream& stream, Lock& lock) {
  if (!Holds::exist()) return false;
  inheritHolds(stream);
  return !StreamProbe(stream, lock).outlastHolds();
}

}  // namespace

CUresult instantiate(Call call, const CUgraphExec* exec, CUgraph graph, std::uint64_t flags) {
  readAfter(call, exec, graph, true);
  if ((flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) != 0) hasDeviceGraphs = true;
  Lock lock(pagingMutex());
  // The budget may yet fall, and by then the job may have destroyed the graph.
  const Launch whole = launchOfGraph(*exec, lock);
  if (config().inPlace || whole.namesAll || Footprint(whole).share() <= Footprint::kPartShare) return CUDA_SUCCESS;
  auto unrolled = callUnlocked(lock, [&] { return UnrolledGraph::keep(graph); });
  instances()[*exec].unrolled = std::move(unrolled);
  return CUDA_SUCCESS;
}

CUresult updateGraph(Call call, CUgraphExec exec, CUgraph graph) {
  discardUnrolled(exec);
  readAfter(call, &exec, graph, false);
  return CUDA_SUCCESS;
}

CUresult enableNode(Call call, CUgraphExec exec) {
  discardUnrolled(exec);
  return call();
}

CUresult updateNode(Call call, CUgraphExec exec, CUgraphNode handle, Node node) {
  discardUnrolled(exec);
  check(node.type == CU_GRAPH_NODE_TYPE_KERNEL ? call() : withAllMapped(call));
  Contents contents = contentsOf(node);
  const Lock lock(pagingMutex());
  Empties::noteGraph();
  if (const auto found = instances().find(exec); found != instances().end()) {
    found->second.nodes[handle] = std::move(contents);
    found->second.whole.reset();
  }
  return CUDA_SUCCESS;
}

CUresult launchGraph(Call call, CUgraphExec exec, CUstream handle) {
  Process& process = Process::get();
  if (!process.active || process.isCapturing(handle)) return call();
  Lock lock(pagingMutex());
  Launch whole = launchOfGraph(exec, lock);
  whole.namesAll = whole.namesAll || hasDeviceGraphs;
  const auto temporaries = GraphMemory::get().launching(whole);
  const auto found = instances().find(exec);
  const auto kept = found != instances().end() ? found->second.unrolled : nullptr;
  const auto captures = found != instances().end() ? found->second.captures : GraphMemory::Captures{};
  if (found != instances().end()) found->second.lastLaunch.precede(process.stream(handle));
  const bool goesByNodes = kept && !whole.namesAll && kept->context() == process.stream(handle).context() &&
                           Footprint(whole).share() > Footprint::kMostShare &&
                           !staysHeldUp(process.stream(handle), lock);
  lock.unlock();
  goesByNodes ? kept->launch(handle) : check(serve(std::move(whole), handle, call));
  lock.lock();
  Stream& stream = process.stream(handle);
  GraphMemory::get().launched(captures, *temporaries, stream);
  if (const auto still = instances().find(exec); still != instances().end() && (kept || isHeldUp(stream))) {
    still->second.lastLaunch = {Fences(stream.tail()), isHeldUp(stream)};
    // Otherwise a wait for this launch would include all that the job queues after it.
    resultOf([&] { return stream.mark(), CUDA_SUCCESS; });
  }
  return CUDA_SUCCESS;
}

CUresult destroyInstance(Call call, CUgraphExec exec) {
  discardUnrolled(exec);
  {
    const Lock lock(pagingMutex());
    instances().erase(exec);
  }
  return call();
}

}  // namespace huvm
