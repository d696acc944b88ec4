#pragma once

#include "arena/machinery.h"

namespace huvm {

/// If a launch that is about to be enqueued uses host memory in place, this counts it, and may start to time it.
void meterInPlace(Machinery& parts, const Stream& stream, Ticket& ticket);

}  // namespace huvm
