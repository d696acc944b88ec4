#include "intercept/capture.h"

#include "intercept/backend.h"
#include "intercept/graph_memory.h"
#include "intercept/nodes.h"

namespace huvm {
namespace {

/// Makes a call that outdates something that is known of a captured graph.
CUresult forgetBefore(Call call, const auto& forget) {
  if (Process::get().hasCaptured && !Process::get().exiting) {
    const Lock lock(pagingMutex());
    forget(GraphMemory::get());
  }
  return call();
}

}  // namespace

CUresult beginCapture(Call call, CUstream stream) {
  Process& process = Process::get();
  if (process.isCapturing(stream)) return call();
  // The job's first allocation may come during the capture, which is no time to set up a pager.
  process.contextFor(contextOf(stream));
  process.hasCaptured = true;
  Lock lock(pagingMutex());
  Empties::noteGraph();
  Stream::beginCapture();
  const CUresult result = callUnlocked(lock, call);
  result == CUDA_SUCCESS ? GraphMemory::get().join(stream) : Stream::endCapture();
  return result;
}

CUresult endCapture(Call call, CUstream stream, const CUgraph* graph) {
  const bool wasCapturing = Process::get().isCapturing(stream);
  // Some errors end the capture, and some do not.
  const CUresult result = call();
  Lock lock(pagingMutex());
  if (wasCapturing && !Process::get().isCapturing(stream)) Stream::endCapture();
  if (!Stream::isAnyCaptured()) GraphMemory::get().forgetStreams();
  if (result == CUDA_SUCCESS && graph != nullptr && isBackendChosen()) {
    const Contents contents = callUnlocked(lock, [&] { return contentsOf(Node{CU_GRAPH_NODE_TYPE_GRAPH, graph}); });
    GraphMemory::get().shareWith(*graph, contents.launch);
  }
  return result;
}

CUresult joinCapture(CUresult waited, CUstream stream) {
  if (waited != CUDA_SUCCESS || !Process::get().isCapturing(stream)) return waited;
  const Lock lock(pagingMutex());
  GraphMemory::get().join(stream);
  return waited;
}

CUresult reorderCapture(Call call, CUstream stream) {
  {
    const Lock lock(pagingMutex());
    GraphMemory::get().forgetOrder(stream);
  }
  return call();
}

CUresult reorderGraph(Call call, CUgraph graph) {
  return forgetBefore(call, [&](GraphMemory& memory) { memory.forgetChanges(graph); });
}

CUresult destroyGraph(Call call, CUgraph graph) {
  return forgetBefore(call, [&](GraphMemory& memory) { memory.forgetGraph(graph); });
}

CUresult destroyNode(Call call) {
  // The driver does not say which graph a node is in.
  return forgetBefore(call, [](GraphMemory& memory) { memory.forgetAllChanges(); });
}

CUresult destroyStream(Call call, CUstream stream) {
  if (Process::get().active && !Process::get().exiting) {
    const Lock lock(pagingMutex());
    GraphMemory::get().leave(stream);
    Process::get().closeStream(stream);
  }
  return call();
}

}  // namespace huvm
