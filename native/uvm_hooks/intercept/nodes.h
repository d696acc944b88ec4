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
  /// Uploads, whose contents at each launch of the graph may be tables.
  std::vector<Extent> uploads;

  void add(const Named& more);
};

// These are called without the paging mutex.
Named namedBy(Node node);
Named namedBy(CUgraphNode node);
std::vector<CUgraphNode> nodesOf(CUgraph graph);

}  // namespace huvm
