// A stream that waits for an event of one that is held up (job/holds.h) is held up too.
#pragma once

#include "intercept/call.h"

namespace huvm {

CUresult recordEvent(Call call, CUevent event, CUstream stream);
CUresult waitForEvent(Call call, CUevent event, CUstream stream);

}  // namespace huvm
