// The doctor's findings as text.
import { formatSize } from '../sizes.js';
import { printable, table } from '../text.js';
import type { CopyResult } from './copies.js';
import type { Findings, GpuFindings } from './examine.js';

const gigabytes = (rate: number | undefined): string => (rate ? (rate / 1e9).toFixed(1) : '-');

function gpuTable({ gpus }: Findings): string {
  const rows = gpus.map((gpu) => [
    ...[String(gpu.index), gpu.name, gpu.uuid, formatSize(gpu.totalBytes), formatSize(gpu.freeBytes)],
    ...[String(gpu.numaNode), String(gpu.pcieSwitch), gpu.notLending ? `no: ${gpu.notLending}` : 'yes'],
  ]);
  return table([['GPU', 'NAME', 'UUID', 'MEMORY', 'FREE', 'NODE', 'SWITCH', 'LENDS NOW'], ...rows]);
}

/** A row for each GPU, with a column for the host and one for each GPU. */
function matrix({ gpus }: Findings, cell: (gpu: GpuFindings, donor?: GpuFindings) => string): string {
  const head = ['GPU', 'host', ...gpus.map(({ index }) => String(index))];
  const rows = gpus.map((gpu) => [String(gpu.index), cell(gpu), ...gpus.map((donor) => cell(gpu, donor))]);
  return table([head, ...rows], ['left', ...head.map(() => 'right' as const)]);
}

function donorLines({ index, donors }: GpuFindings): string[] {
  const those = (why?: string): string =>
    donors.flatMap((donor) => (donor.whyNot === why ? donor.index : [])).join(', ');
  const reasons = new Set(donors.flatMap(({ whyNot }) => whyNot ?? []));
  const refusals = [...reasons].map((why) => printable(`  not from ${those(why)}: ${why}`));
  return [`GPU ${index} can borrow from ${those(undefined) || 'no GPU'}`, ...refusals];
}

function hostLine({ host }: Findings): string {
  const cgroup = host.cgroupLimitBytes ? `a cgroup limit of ${formatSize(host.cgroupLimitBytes)}` : 'no cgroup limit';
  const available = `${formatSize(host.availableBytes)} available, of which a job takes at most three quarters`;
  return `Host memory: ${formatSize(host.totalBytes)}, ${cgroup}; ${available} (--host-memory)`;
}

function copyCell(copy: CopyResult | undefined): string {
  if (!copy) return '-';
  return copy.verified ? `${gigabytes(copy.outRate)}/${gigabytes(copy.inRate)}` : copy.hidden ? 'hidden' : 'FAILED';
}

function verdict({ gpus, copies }: Findings): string {
  const name = (uuid?: string): string => (uuid ? `GPU ${gpus.find((gpu) => gpu.uuid === uuid)?.index}` : 'the host');
  const failures = copies.filter(({ error }) => error);
  const lines = failures.map(({ gpu, donor, error }) => printable(`${name(gpu)} to ${name(donor)}: ${error}`));
  const unmapped = copies.find(({ pinnedOnly }) => pinnedOnly)?.pinnedOnly;
  if (unmapped) {
    lines.push(
      `The driver cannot map host memory (${unmapped}), so jobs page to pinned memory.`,
      'A launch that needs more than its budget at once will fail. In a container, SYS_NICE may cure that.',
    );
  }
  return [...lines, `Paths verified: ${copies.filter(({ verified }) => verified).length} of ${copies.length}`].join(
    '\n',
  );
}

export function describe(findings: Findings): string {
  const { driver, emulated, daemon, hiddenGpus, gpus, copies } = findings;
  const expected = matrix(findings, (gpu, donor) =>
    gigabytes(donor ? gpu.donors.find(({ index }) => index === donor.index)?.rate : gpu.hostRate),
  );
  const measured = matrix(findings, (gpu, donor) =>
    copyCell(copies.find((copy) => copy.gpu === gpu.uuid && copy.donor === donor?.uuid)),
  );
  const head = [
    `Driver ${driver}${emulated ? ', on an emulated machine with an emulated clock' : ''}`,
    daemon ? printable(`Daemon at ${daemon}`) : 'No daemon was found for this machine; `huvm run` starts one',
    hostLine(findings),
    ...(hiddenGpus > 0 ? [`GPUs hidden by a container or a device cgroup, and not used: ${hiddenGpus}`] : []),
  ];
  return [
    head.join('\n'),
    gpuTable(findings),
    `Links, in GB/s as expected from the topology\n${expected}`,
    gpus.flatMap(donorLines).join('\n'),
    `Copies, in GB/s as measured, out of each GPU/into it\n${measured}`,
    verdict(findings),
  ].join('\n\n');
}
