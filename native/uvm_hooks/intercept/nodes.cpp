#include "intercept/nodes.h"

#include <algorithm>

#include "base/log.h"

namespace huvm {
namespace {

Named everything() {
  Named named;
  named.launch.namesAll = true;
  return named;
}

Named within(const void* data, std::size_t bytes) {
  Named named;
  scan(data, bytes, named.launch);
  return named;
}

Named ofKernel(const CUDA_KERNEL_NODE_PARAMS& kernel) {
  CUfunction function = kernel.func != nullptr ? kernel.func : reinterpret_cast<CUfunction>(kernel.kern);
  const bool hasArguments = kernel.kernelParams != nullptr || kernel.extra != nullptr;
  if (function == nullptr || (!hasArguments && !describeKernel(function).parameterBytes.empty())) return everything();
  return {readArguments(function, kernel.kernelParams, kernel.extra), {}, {describeKernel(function).id}};
}

Named ofCopy(const CUDA_MEMCPY3D& copy) {
  const CUdeviceptr source =
      copy.srcMemoryType == CU_MEMORYTYPE_HOST ? reinterpret_cast<std::uintptr_t>(copy.srcHost) : copy.srcDevice;
  // The driver is free to describe a captured copy by a base that lies before the block.
  const CUdeviceptr starts[] = {
      source + (copy.srcZ * copy.srcHeight + copy.srcY) * copy.srcPitch + copy.srcXInBytes,
      copy.dstDevice + (copy.dstZ * copy.dstHeight + copy.dstY) * copy.dstPitch + copy.dstXInBytes};
  Named named = within(starts, sizeof starts);
  if (copy.Height == 1 && copy.Depth == 1) named.copies.push_back({starts[1], starts[0], copy.WidthInBytes});
  return named;
}

Named ofGraph(CUgraph graph) {
  Named named;
  for (CUgraphNode node : nodesOf(graph)) named.add(namedBy(node));
  return named;
}

Named read(Node node) {
  switch (node.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return ofKernel(*static_cast<const CUDA_KERNEL_NODE_PARAMS*>(node.parameters));
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return ofCopy(*static_cast<const CUDA_MEMCPY3D*>(node.parameters));
    case CU_GRAPH_NODE_TYPE_MEMSET:
      return within(node.parameters, sizeof(CUDA_MEMSET_NODE_PARAMS::dst));
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP: {
      const auto& batch = *static_cast<const CUDA_BATCH_MEM_OP_NODE_PARAMS*>(node.parameters);
      Named named = within(batch.paramArray, batch.count * sizeof *batch.paramArray);
      named.launch.mayWait = true;
      return named;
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

template <typename Parameters>
Named fetch(int type, CUgraphNode node, CUresult (*get)(CUgraphNode, Parameters*)) {
  Parameters parameters{};
  return get != nullptr && get(node, &parameters) == CUDA_SUCCESS ? namedBy(Node{type, &parameters}) : everything();
}

}  // namespace

void Named::add(const Named& more) {
  std::ranges::copy(more.launch.addresses, std::back_inserter(launch.addresses));
  std::ranges::copy(more.launch.hostAddresses, std::back_inserter(launch.hostAddresses));
  std::ranges::copy(more.copies, std::back_inserter(copies));
  std::ranges::copy(more.kernels, std::back_inserter(kernels));
  launch.namesAll = launch.namesAll || more.launch.namesAll;
  launch.takesTable = launch.takesTable || more.launch.takesTable;
  launch.mayWait = launch.mayWait || more.launch.mayWait;
}

Node anyNode(const CUgraphNodeParams* parameters) {
  if (parameters == nullptr) return {};
  const void* specific = parameters->reserved1;
  if (parameters->type != CU_GRAPH_NODE_TYPE_MEMCPY) return {parameters->type, specific};
  return {parameters->type, &static_cast<const CUDA_MEMCPY_NODE_PARAMS*>(specific)->copyParams};
}

Named namedBy(Node node) {
  try {
    return read(node);
  } catch (const DriverError&) {
    return everything();
  }
}

Named namedBy(CUgraphNode node) {
  int type = 0;
  if (driver().graphNodeGetType(node, &type) != CUDA_SUCCESS) return everything();
  if (type == CU_GRAPH_NODE_TYPE_KERNEL) return fetch(type, node, driver().graphKernelNodeGetParams);
  if (type == CU_GRAPH_NODE_TYPE_MEMCPY) return fetch(type, node, driver().graphMemcpyNodeGetParams);
  if (type == CU_GRAPH_NODE_TYPE_MEMSET) return fetch(type, node, driver().graphMemsetNodeGetParams);
  if (type == CU_GRAPH_NODE_TYPE_GRAPH) return fetch(type, node, driver().graphChildGraphNodeGetGraph);
  if (type == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP) {
    using Get = CUresult (*)(CUgraphNode, CUDA_BATCH_MEM_OP_NODE_PARAMS*);
    return fetch(type, node, reinterpret_cast<Get>(driverSymbol("cuGraphBatchMemOpNodeGetParams")));
  }
  return namedBy(Node{type, nullptr});
}

std::vector<CUgraphNode> nodesOf(CUgraph graph) {
  std::size_t count = 0;
  check(driver().graphGetNodes(graph, nullptr, &count));
  std::vector<CUgraphNode> nodes(count);
  if (count > 0) check(driver().graphGetNodes(graph, nodes.data(), &count));
  return nodes;
}

}  // namespace huvm
