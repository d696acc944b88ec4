// Calls that touch memory, to go by their names, but are not in table.h: those of a newer driver, and some very old
// ones. Each names every block, and has the GPU to itself, since its stream is not known.
#pragma once

namespace huvm {

bool mayTouchMemory(const char* name);
/// What the job gets in place of the driver's `function`.
void* cautious(void* function, const char* name);

}  // namespace huvm
