#include "intercept/nodes.h"

#include <algorithm>

#include "base/log.h"

namespace huvm {
namespace {

Contents everything() {
  Contents contents;
  contents.launch.namesAll = true;
  return contents;
}

Contents within(const void* data, std::size_t bytes) {
  Contents contents;
  addPointers(data, bytes, kNoSite, contents.launch);
  return contents;
}

Contents ofKernel(const CUDA_KERNEL_NODE_PARAMS& kernel) {
  CUfunction function = kernel.func != nullptr ? kernel.func : reinterpret_cast<CUfunction>(kernel.kern);
  const bool hasArguments = kernel.kernelParams != nullptr || kernel.extra != nullptr;
  if (function == nullptr) return everything();
  const Kernel described = describeKernel(function);
  if (!hasArguments && !described.kind->parameterBytes.empty()) return everything();
  CUlaunchConfig grid{};
  grid.gridDimX = kernel.gridDimX, grid.gridDimY = kernel.gridDimY;
  return {readArguments(described, kernel.kernelParams, kernel.extra, grid, true), {described}};
}

Contents ofCopy(const CUDA_MEMCPY3D& copy) {
  static const Site source = siteOf(describeCall("memcpy"), 0);
  const Ends ends = endsOf(copy);
  Contents contents;
  if (isOurs(ends.to)) contents.launch.pointers.push_back({ends.to});
  // It may carry a table to a later node, which then reaches what its source points to.
  if (isOurs(ends.from)) {
    contents.launch.pointers.push_back({ends.from, source, false});
  } else {
    contents.launch.hostPointers.push_back({ends.from, source});
  }
  return contents;
}

Contents ofGraph(CUgraph graph) {
  Contents contents;
  contents.graphs = {graph};
  for (CUgraphNode node : nodesOf(graph)) contents.add(contentsOf(node));
  return contents;
}

Contents read(Node node) {
  switch (node.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return ofKernel(*static_cast<const CUDA_KERNEL_NODE_PARAMS*>(node.parameters));
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return ofCopy(*static_cast<const CUDA_MEMCPY3D*>(node.parameters));
    case CU_GRAPH_NODE_TYPE_MEMSET:
      return within(node.parameters, sizeof(CUDA_MEMSET_NODE_PARAMS::dst));
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP: {
      const auto& batch = *static_cast<const CUDA_BATCH_MEM_OP_NODE_PARAMS*>(node.parameters);
      Contents contents = within(batch.paramArray, batch.count * sizeof *batch.paramArray);
      contents.launch.mayWait = contents.launch.writesValues = true;
      return contents;
    }
    case CU_GRAPH_NODE_TYPE_GRAPH:
      return ofGraph(*static_cast<const CUgraph*>(node.parameters));
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC: {
      static std::atomic<bool> warned = false;
      if (!warned.exchange(true)) say("a graph's own allocation nodes are not paged, and are outside the budget");
      return {};
    }
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
    case CU_GRAPH_NODE_TYPE_HOST:
    case CU_GRAPH_NODE_TYPE_EMPTY:
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL:
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT:
      return {};
    default:
      // Conditional nodes too: the driver does not list their bodies.
      return everything();
  }
}

bool isUpdatedByDevice(CUgraphNode node) {
  // The value begins with the flag.
  alignas(8) int value[sizeof(CUlaunchAttribute::value) / sizeof(int)] = {};
  driver().graphKernelNodeGetAttribute(node, CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE, value);
  return value[0] != 0;
}

template <typename Parameters>
Contents fetch(int type, CUgraphNode node, CUresult (*get)(CUgraphNode, Parameters*)) {
  Parameters parameters{};
  return get != nullptr && get(node, &parameters) == CUDA_SUCCESS ? contentsOf(Node{type, &parameters}) : everything();
}

}  // namespace

void Contents::add(const Contents& more) {
  std::ranges::copy(more.launch.pointers, std::back_inserter(launch.pointers));
  std::ranges::copy(more.launch.hostPointers, std::back_inserter(launch.hostPointers));
  std::ranges::copy(more.kernels, std::back_inserter(kernels));
  std::ranges::copy(more.graphs, std::back_inserter(graphs));
  launch.namesAll = launch.namesAll || more.launch.namesAll;
  isUpdatedByDevice = isUpdatedByDevice || more.isUpdatedByDevice;
  launch.writesValues = launch.writesValues || more.launch.writesValues;
  launch.mayWait = launch.mayWait || more.launch.mayWait;
}

Launch Contents::asGraph() const {
  // With other kernels in its nodes it is another graph, and has another trial.
  Contents whole{launchOf(describeGraph(kernels))};
  whole.add(*this);
  std::vector<Pointer>& pointers = whole.launch.pointers;
  const auto key = [](const Pointer& pointer) { return std::tuple(pointer.address, pointer.site, pointer.mayWrite); };
  std::ranges::sort(pointers, {}, key);
  const auto isSame = [&](const Pointer& one, const Pointer& other) { return key(one) == key(other); };
  pointers.erase(std::unique(pointers.begin(), pointers.end(), isSame), pointers.end());
  return whole.launch;
}

Node anyNode(const CUgraphNodeParams* parameters) {
  if (parameters == nullptr) return {};
  const void* specific = parameters->reserved1;
  if (parameters->type != CU_GRAPH_NODE_TYPE_MEMCPY) return {parameters->type, specific};
  return {parameters->type, &static_cast<const CUDA_MEMCPY_NODE_PARAMS*>(specific)->copyParams};
}

Contents contentsOf(Node node) {
  try {
    return read(node);
  } catch (const DriverError&) {
    return everything();
  }
}

Contents contentsOf(CUgraphNode node) {
  int type = 0;
  if (driver().graphNodeGetType(node, &type) != CUDA_SUCCESS) return everything();
  if (type == CU_GRAPH_NODE_TYPE_KERNEL) {
    Contents contents = fetch(type, node, driver().graphKernelNodeGetParams);
    contents.isUpdatedByDevice = isUpdatedByDevice(node);
    return contents;
  }
  if (type == CU_GRAPH_NODE_TYPE_MEMCPY) return fetch(type, node, driver().graphMemcpyNodeGetParams);
  if (type == CU_GRAPH_NODE_TYPE_MEMSET) return fetch(type, node, driver().graphMemsetNodeGetParams);
  if (type == CU_GRAPH_NODE_TYPE_GRAPH) return fetch(type, node, driver().graphChildGraphNodeGetGraph);
  if (type == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP) {
    using Get = CUresult (*)(CUgraphNode, CUDA_BATCH_MEM_OP_NODE_PARAMS*);
    return fetch(type, node, reinterpret_cast<Get>(driverSymbol("cuGraphBatchMemOpNodeGetParams")));
  }
  return contentsOf(Node{type, nullptr});
}

std::vector<CUgraphNode> nodesOf(CUgraph graph) {
  std::size_t count = 0;
  check(driver().graphGetNodes(graph, nullptr, &count));
  std::vector<CUgraphNode> nodes(count);
  if (count > 0) check(driver().graphGetNodes(graph, nodes.data(), &count));
  return nodes;
}

}  // namespace huvm
