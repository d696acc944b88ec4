// The stand-in for the hook's own kernel, native/uvm_hooks/sight/scan.ptx.
#pragma once

#include "emulator/driver/driver.h"
#include "uvm_hooks/sight/scan_abi.h"

namespace huvm::emulator {

/// A guard that fires kills its context at once, without waiting for the hook's thread.
Work scanWork(const ScanArguments& arguments, const Context& context);

}  // namespace huvm::emulator
