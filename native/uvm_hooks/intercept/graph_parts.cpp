#include "intercept/graph_parts.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/log.h"
#include "intercept/footprint.h"
#include "intercept/room.h"

namespace huvm {
namespace {

/// Other nodes wait for something, or can be updated by calls that the hook does not see.
bool canRunApart(CUgraphNode node) {
  int type = 0;
  check(driver().graphNodeGetType(node, &type));
  if (type != CU_GRAPH_NODE_TYPE_KERNEL) {
    return type == CU_GRAPH_NODE_TYPE_MEMCPY || type == CU_GRAPH_NODE_TYPE_MEMSET || type == CU_GRAPH_NODE_TYPE_EMPTY;
  }
  return !contentsOf(node).launch.isCollective;
}

/// Each node comes after those that it depends on, and otherwise as the driver lists them.
std::vector<CUgraphNode> inOrder(CUgraph graph) {
  const std::vector<CUgraphNode> nodes = nodesOf(graph);
  std::size_t count = 0;
  check(driver().graphGetEdges(graph, nullptr, nullptr, nullptr, &count));
  std::vector<CUgraphNode> from(count);
  std::vector<CUgraphNode> to(count);
  std::vector<CUgraphEdgeData> data(count);
  if (count > 0) check(driver().graphGetEdges(graph, from.data(), to.data(), data.data(), &count));

  std::unordered_map<CUgraphNode, std::size_t> indexes;
  for (CUgraphNode node : nodes) indexes.emplace(node, indexes.size());
  std::vector<std::vector<std::size_t>> dependents(nodes.size());
  std::vector<std::size_t> waitsFor(nodes.size());
  for (std::size_t edge = 0; edge < count; ++edge) {
    dependents[indexes.at(from[edge])].push_back(indexes.at(to[edge]));
    ++waitsFor[indexes.at(to[edge])];
  }
  std::set<std::size_t> ready;
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    if (waitsFor[index] == 0) ready.insert(index);
  }
  std::vector<CUgraphNode> order;
  while (!ready.empty()) {
    const std::size_t index = ready.extract(ready.begin()).value();
    order.push_back(nodes[index]);
    for (const std::size_t dependent : dependents[index]) {
      if (--waitsFor[dependent] == 0) ready.insert(dependent);
    }
  }
  return order;
}

CUgraph cloneOf(CUgraph graph) {
  CUgraph clone = nullptr;
  const auto call = [&] { return driver().graphClone(&clone, graph); };
  check(withAllMapped(Call(call)));
  return clone;
}

}  // namespace

std::shared_ptr<GraphParts> GraphParts::keep(CUgraph graph, std::uint64_t flags) {
  try {
    if (!std::ranges::all_of(nodesOf(graph), canRunApart)) return nullptr;
    return std::make_shared<GraphParts>(cloneOf(graph), flags & CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
  } catch (const DriverError&) {
    return nullptr;
  }
}

const std::vector<GraphParts::Part>& GraphParts::parts() {
  if (std::exchange(isCut_, true)) return parts_;
  const BesideCapture scope;
  if (const CUresult result = resultOf([&] { return cut(), CUDA_SUCCESS; }); result != CUDA_SUCCESS) {
    say("a graph that is larger than the budget runs whole, which is slow: cutting it failed with CUDA error %d",
        result);
    destroyParts();
  }
  return parts_;
}

void GraphParts::cut() {
  const std::vector<CUgraphNode> order = inOrder(graph_);
  Footprint part;
  Contents contents;
  std::size_t begin = 0;
  const auto endPart = [&](std::size_t end) {
    parts_.push_back({nullptr, std::exchange(contents, {}).asGraph()});
    // Parts of the same kernels differ in which of their tables an earlier part has built.
    parts_.back().launch.code = newCode();
    parts_.back().launch.isPart = true;
    parts_.back().exec = instantiate(order, std::exchange(begin, end), end);
  };
  for (std::size_t at = 0; at < order.size(); ++at) {
    const Contents node = contentsOf(order[at]);
    std::vector<CUdeviceptr> addresses(node.launch.pointers.size());
    std::ranges::transform(node.launch.pointers, addresses.begin(), &Pointer::address);
    Lock lock(pagingMutex());
    const bool beginsPart = part.beginsNext(addresses);
    lock.unlock();
    if (beginsPart) endPart(at);
    contents.add(node);
  }
  endPart(order.size());
}

CUgraphExec GraphParts::instantiate(const std::vector<CUgraphNode>& order, std::size_t begin, std::size_t end) const {
  const std::unique_ptr<CUgraph_st, CUresult (*)(CUgraph)> clone(cloneOf(graph_), driver().graphDestroy);
  for (std::size_t at = 0; at < order.size(); ++at) {
    if (at >= begin && at < end) continue;
    CUgraphNode node = nullptr;
    check(driver().graphNodeFindInClone(&node, order[at], clone.get()));
    check(driver().graphDestroyNode(node));
  }
  CUgraphExec exec = nullptr;
  const auto call = [&] { return driver().graphInstantiate(&exec, clone.get(), flags_); };
  const auto mapped = [&] { return withAllMapped(Call(call)); };
  check(withRoom(Call(mapped)));
  return exec;
}

void GraphParts::destroy() {
  const BesideCapture scope;
  destroyParts();
  driver().graphDestroy(graph_);
}

void GraphParts::destroyParts() {
  for (const Part& part : std::exchange(parts_, {})) {
    if (part.exec != nullptr) driver().graphExecDestroy(part.exec);
  }
}

}  // namespace huvm
