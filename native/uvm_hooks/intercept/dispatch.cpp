#include "intercept/dispatch.h"

#include "base/log.h"

namespace huvm {

/// `begin` may release the lock, and other contexts may come and go meanwhile.
Dispatch::Dispatch(const Launch& launch, Lock& lock) : launch_(launch), lock_(lock) {
  parts_.reserve(Process::get().contexts().size());
  for (const auto& context : Process::get().contexts())
    parts_.push_back({context, context->arena().issueTicket(launch)});
}

void Dispatch::begin() {
  for (auto& [context, ticket] : parts_) {
    if (!context->steward().hasEnded()) context->arena().begin(launch_, ticket, lock_);
  }
}

bool Dispatch::followsOccupant() const {
  return std::ranges::any_of(parts_, [](const Part& part) { return part.ticket.followsOccupant; });
}

CUresult Dispatch::finish(CUresult result) {
  const auto keepFirstError = [&](const auto& step) {
    const CUresult outcome = resultOf([&] { return step(), CUDA_SUCCESS; });
    if (result == CUDA_SUCCESS) result = outcome;
  };
  const bool isEnqueued = result == CUDA_SUCCESS;
  keepFirstError([&] { launch_.stream->lastLaunch = launch_.stream->advance().serial; });
  for (Part& part : parts_)
    keepFirstError([&] { part.context->arena().finish(launch_, part.ticket, isEnqueued, lock_); });
  if (std::ranges::none_of(parts_, [](const Part& part) { return part.ticket.onTrial; })) return result;
  const bool hasRun = result == CUDA_SUCCESS && awaitVerdict();
  for (auto& [context, ticket] : parts_) {
    if (ticket.onTrial) context->arena().endTrial(launch_, ticket, hasRun);
  }
  return result;
}

/// False if the kernel may still be running.
bool Dispatch::awaitVerdict() {
  resultOf([&] { return Trials::await(Fences(launch_.stream->tail()), lock_), CUDA_SUCCESS; });
  const BesideCapture scope;
  const CUresult result = driver().streamQuery(launch_.stream->handle());
  if (result != CUDA_ERROR_ILLEGAL_ADDRESS) return result == CUDA_SUCCESS;
  stopJob(*launch_.name + " used memory that huvm did not see it name (if the job is right, it needs --mode in-place)" +
          (launch_.contents->empty() ? "" : ". Its kernels are " + *launch_.contents));
}

std::vector<std::shared_ptr<Context>> Dispatch::takeExchangesDue() {
  std::vector<std::shared_ptr<Context>> due;
  for (const Part& part : parts_) {
    if (part.context->tenant().takeExchangeDue()) due.push_back(part.context);
  }
  return due;
}

}  // namespace huvm
