// Stream capture. What is sent to a stream that is being captured does not run now, and whatever the hook sent to it
// would become part of the job's graph.
#pragma once

#include "intercept/launches.h"

namespace huvm {

CUresult beginCapture(Call call, CUstream stream);
CUresult endCapture(Call call, CUstream stream, const CUgraph* graph);
/// Follows a wait for an event, by which a stream may have joined a capture. Gives the result of that wait.
CUresult joinCapture(CUresult waited, CUstream stream);
/// For a call that changes what a captured stream's next node comes after.
CUresult reorderCapture(Call call, CUstream stream);
/// For a call that changes a graph's edges.
CUresult reorderGraph(Call call, CUgraph graph);
CUresult destroyGraph(Call call, CUgraph graph);
CUresult destroyNode(Call call);
CUresult destroyStream(Call call, CUstream stream);

}  // namespace huvm
