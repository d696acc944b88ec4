// What the nodes of a graph name. One that cannot be read names everything.
#pragma once

#include <vector>

#include "intercept/launches.h"

namespace huvm {

/// A node as a call describes it: a CU_GRAPH_NODE_TYPE, and the struct that the calls for that type take.
struct Node {
  int type;
  const void* parameters;
};
Node anyNode(const CUgraphNodeParams* parameters);

struct Named {
  Launch launch;
  /// Linear copies, which may carry tables at each launch of the graph.
  struct Copy {
    CUdeviceptr to;
    CUdeviceptr from;
    std::size_t bytes;
  };
  std::vector<Copy> copies{};
  std::vector<std::size_t> kernels{};

  void add(const Named& more);
};

// These are called without the paging mutex.
Named namedBy(Node node);
Named namedBy(CUgraphNode node);
std::vector<CUgraphNode> nodesOf(CUgraph graph);

}  // namespace huvm
