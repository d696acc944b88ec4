#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "cuda/abi.h"

namespace huvm {

/// A GPU that a job could borrow from.
struct DonorOffer {
  CUdevice device;
  std::string uuid;
  /// More than 0 if this is a part of the job's own card.
  std::size_t loopbackBytes;
};

/// The facts that one context's pager starts from. They never change.
struct Card {
  CUcontext context;
  CUdevice device;
  std::string uuid;
  /// Host memory near the card.
  CUmemLocation host;
  /// False where the driver makes no handle for host memory, as in some containers and virtual machines.
  bool mapsHost;
  std::size_t frameBytes;
  /// The ledger has the present limits.
  std::size_t initialBudget;
  std::size_t initialHostLimit;
  std::vector<DonorOffer> donors;

  /// For data that is to be used in place. Throws CUDA_ERROR_OUT_OF_MEMORY, with a message, unless `mapsHost`.
  void requireMapsHost() const;

  /// The job sees the devices below `visibleDevices`; the others were added as possible donors.
  static Card inspect(CUcontext context, int visibleDevices);
};

/// Budgets and leases can be granted before the last holder has let go. Whatever they say, enough must stay free on a
/// GPU for the driver's own needs, and for a new job's context.
bool hasRoomOn(CUcontext context, std::size_t bytes);

}  // namespace huvm
