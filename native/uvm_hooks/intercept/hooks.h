#pragma once

namespace huvm {

/// Whether the hook exports a driver call of exactly this name.
bool isHooked(const char* name);

/// The hook's entry point for one of the driver's, or `function` itself if it has none.
void* hookFor(void* function, const char* name);

}  // namespace huvm
