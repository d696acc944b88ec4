// A graph's launch names what its nodes name. However a graph was made, the driver can list its nodes, so they are read
// when it is instantiated, and again when the instance is updated.
#pragma once

#include "intercept/nodes.h"

namespace huvm {

/// For a call after which `*exec` runs what `graph` holds now.
CUresult instantiate(Call call, const CUgraphExec* exec, CUgraph graph, std::uint64_t flags = 0);
CUresult updateNode(Call call, CUgraphExec exec, CUgraphNode handle, Node node);
CUresult launchGraph(Call call, CUgraphExec exec, CUstream stream);
CUresult destroyGraph(Call call, CUgraphExec exec);

}  // namespace huvm
