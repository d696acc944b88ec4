#pragma once

namespace huvm {

/// Whether the hook takes over a call of this name: a row of table.h, or one for unknown.h.
bool isHooked(const char* name);

/// The hook's entry point for one of the driver's, or `function` itself if it needs none.
void* hookFor(void* function, const char* name);

}  // namespace huvm
