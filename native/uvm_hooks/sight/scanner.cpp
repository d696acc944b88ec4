#include "sight/scanner.h"

#include <algorithm>
#include <map>

#include "base/driver.h"
#include "base/own_kernels.h"

HUVM_EMBED(huvmScanPtx, "sight/scan.ptx");

namespace huvm {
namespace {

std::map<CUcontext, Scanner>& scanners() {
  static auto& all = *new std::map<CUcontext, Scanner>;
  return all;
}

}  // namespace

Scanner* Scanner::find(CUcontext context) {
  const auto found = scanners().find(context);
  return found != scanners().end() ? &found->second : nullptr;
}

void Scanner::open(CUcontext context, Lock& lock) {
  Scanner scanner;
  scanner.context_ = context;
  {
    const Unlocked unlocked(lock);
    const InContext scope(context);
    const BesideCapture relaxed;
    check(driver().moduleGetFunction(&scanner.function_, loadOwnModule(context, huvmScanPtx), kScanKernel));
    scanner.alarms_ = scanner.spare_.emplace_back(&scanner.makeReport());
  }
  Alarms::watch(
      context, scanner.alarms_->alarm,
      "was given a table that points where huvm did not expect (if the job is right, it needs --mode in-place)");
  scanners().try_emplace(context, std::move(scanner));
}

void Scanner::forget(CUcontext context) { scanners().erase(context); }

ScanReport& Scanner::makeReport() const { return *static_cast<ScanReport*>(pinResults(context_, sizeof(ScanReport))); }

ScanReport& Scanner::borrowReport(Lock& lock) {
  if (spare_.empty()) {
    const Unlocked unlocked(lock);
    return makeReport();
  }
  ScanReport& report = *spare_.back();
  spare_.pop_back();
  return report;
}

Findings Scanner::giveBack(ScanReport& report) {
  const std::size_t kept = std::min<std::size_t>(report.hits, report.words.size());
  Findings findings{{report.words.begin(), report.words.begin() + kept}, report.hits, report.misses};
  report.hits = report.misses = 0;
  spare_.push_back(&report);
  return findings;
}

ScanArguments Scanner::argumentsFor(Extent table, const std::vector<Extent>& known, ScanReport& report) {
  ensure(known.size() <= kMaxKnown, "the known extents fit in a scan's arguments");
  ScanArguments arguments{.table = table.address,
                          .words = table.bytes / sizeof(CUdeviceptr),
                          .space = addressSpace().address,
                          .spaceBytes = addressSpace().bytes,
                          .usedBytes = usedAddressBytes(),
                          .report = reinterpret_cast<std::uintptr_t>(&report),
                          .alarm = 0,
                          .knownCount = 0,
                          .known = {}};
  for (const Extent extent : known) arguments.known[arguments.knownCount++] = {extent.address, extent.bytes};
  return arguments;
}

CUresult Scanner::scan(CUstream stream, const ScanArguments& arguments) const {
  constexpr unsigned kThreads = 256;
  constexpr std::uint64_t kMaxBlocks = 1024;
  const auto blocks = static_cast<unsigned>(std::min(arguments.words / kThreads + 1, kMaxBlocks));
  void* parameters[] = {const_cast<ScanArguments*>(&arguments)};
  const InContext scope(context_);
  return driver().launchKernel(function_, blocks, 1, 1, kThreads, 1, 1, 0, stream, parameters, nullptr);
}

ScanArguments Scanner::argumentsForGuard(Extent table, const std::vector<Extent>& known,
                                         const std::string& name) const {
  ScanArguments arguments = argumentsFor(table, known, *alarms_);
  arguments.alarm = Alarms::wordFor(name);
  return arguments;
}

}  // namespace huvm
