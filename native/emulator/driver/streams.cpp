#include "emulator/driver/capture.h"

namespace huvm::emulator {
namespace {

constexpr std::size_t kQueueDepth = 1024;
/// A thread that has polled this often in vain, and has queued nothing meanwhile, is taken to be waiting.
constexpr int kPollsThatMeanWaiting = 500;

void addUnlessComplete(std::vector<WorkPtr>& works, const WorkPtr& work) {
  if (work && !work->complete()) works.push_back(work);
}

}  // namespace

std::shared_ptr<Stream> Driver::addStream(Context& context, unsigned flags, int priority) {
  std::erase_if(context.streams,
                [](const auto& stream) { return stream->destroyed && (!stream->last || stream->last->complete()); });
  return context.streams.emplace_back(std::make_shared<Stream>(Stream{context, flags, priority}));
}

std::shared_ptr<Stream> Driver::stream(CUstream handle) {
  const auto number = reinterpret_cast<std::uintptr_t>(handle);
  if (number > CU_STREAM_PER_THREAD) {
    requireHealthy(streams.at(handle)->context);
    return streams.at(handle);
  }
  Context& context = current();
  Thread& thread = thisThread();
  if (number == CU_STREAM_LEGACY || (number == 0 && !thread.perThreadStream)) return context.streams.front();
  if (thread.number == 0) thread.number = ++threads_;
  auto& own = context.perThreadStreams[thread.number];
  if (!own) own = addStream(context, 0, 0);
  return own;
}

std::vector<WorkPtr> Driver::ahead(const Stream& stream) {
  requireUncaptured(stream);
  std::vector<WorkPtr> works;
  const auto& all = stream.context.streams;
  if (&stream == all.front().get()) {
    for (const auto& other : all) {
      if (other->blocking()) addUnlessComplete(works, other->last);
    }
  } else {
    addUnlessComplete(works, stream.last);
    if (stream.blocking()) addUnlessComplete(works, all.front()->last);
  }
  return works;
}

WorkPtr Driver::submit(Stream& stream, Work work, double hostCost) {
  requireUncaptured(stream);
  thisThread().onClock = true;
  thisThread().futilePolls = 0;
  clock.spend(hostCost);
  auto submitted = std::make_shared<Work>(std::move(work));
  if (submitted->engine != kNoEngine) {
    if (stream.queued.size() >= kQueueDepth) waitOnClock(stream.queued.front());
    while (!stream.queued.empty() && stream.queued.front()->finished) stream.queued.pop_front();
    stream.queued.push_back(submitted);
  }
  std::vector<WorkPtr> after = ahead(stream);
  for (const WorkPtr& awaited : submitted->after) addUnlessComplete(after, awaited);
  submitted->after = std::move(after);
  submitted->error = &stream.context.error;
  clock.submit(submitted);
  executor.submit(submitted);
  return stream.last = submitted;
}

void Driver::spend(double nanoseconds) {
  if (thisThread().onClock) clock.spend(nanoseconds);
}

void Driver::waitOnClock(WorkPtr work) {
  workReleased.wait(mutex, [this, work = std::move(work)] { return clock.waitFor(*work); });
}

void Driver::waitFor(std::vector<WorkPtr> works) {
  for (const WorkPtr& work : works) waitOnClock(work);
  while (!works.empty()) {
    std::swap(works[executor.pick(works.size())], works.back());
    workReleased.wait(mutex, [&] { return executor.complete(*works.back()); });
    works.pop_back();
  }
}

void Driver::waitFor(const Context& context) {
  std::vector<WorkPtr> works;
  for (const auto& stream : context.streams) addUnlessComplete(works, stream->last);
  waitFor(std::move(works));
}

bool Driver::poll(const std::vector<WorkPtr>& works) {
  Thread& thread = thisThread();
  for (const WorkPtr& work : works) {
    if (work->finished) continue;
    if (++thread.futilePolls < kPollsThatMeanWaiting || !clock.waitFor(*work)) return false;
  }
  return std::ranges::all_of(works, [&](const WorkPtr& work) { return executor.complete(*work); });
}

}  // namespace huvm::emulator
