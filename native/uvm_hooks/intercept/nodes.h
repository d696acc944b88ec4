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

struct Contents {
  /// Only its pointers and flags count.
  Launch launch;
  std::vector<Kernel> kernels{};
  /// The graphs whose nodes these are, at any depth. A child that was copied into its parent has a new handle.
  std::vector<CUgraph> graphs{};
  /// A kernel can change the arguments of one of its nodes, and that cannot be seen.
  bool isUpdatedByDevice = false;

  void add(const Contents& more);
  /// The launch of a graph with these contents. It is called without the paging mutex.
  [[nodiscard]] Launch asGraph() const;
};

// These are called without the paging mutex.
Contents contentsOf(Node node);
Contents contentsOf(CUgraphNode node);
std::vector<CUgraphNode> nodesOf(CUgraph graph);

}  // namespace huvm
