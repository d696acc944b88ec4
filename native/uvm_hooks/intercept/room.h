// Calls that run nothing, but that the driver can refuse because of what the pager has done. None may be made with
// the paging mutex.
#pragma once

#include "intercept/call.h"
#include "job/launch.h"

namespace huvm {

/// For a call that takes memory for the driver itself. While the card is too full for it, the pager gives frames back.
CUresult withRoom(Call call);
/// For a call that has the driver look up the addresses of `launch`, which must then be mapped.
CUresult withMapped(const Launch& launch, Call call);
/// The same for one whose addresses the hook does not read.
CUresult withAllMapped(Call call);

}  // namespace huvm
