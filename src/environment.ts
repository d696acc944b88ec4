// All that huvm does to a job is to add these variables.
import { randomBytes } from 'node:crypto';
import { requireBuilt } from './addon.js';
import { UserError } from './errors.js';
import { hookLibrary } from './paths.js';

type Variables = Record<string, string>;

export interface JobOptions {
  socket: string;
  job?: string;
  gpuMemory?: number;
  hostMemory?: number;
  reportMemory?: number;
  /** Allocations of this size or more are paged. */
  blockThreshold?: number;
  /** Plain allocations below this size are left to the driver. */
  unpagedBelow?: number;
  mode?: 'paged' | 'check' | 'in-place';
  /** Whether blocks may be dropped, and made again by the launches that wrote them. */
  recompute?: 'auto' | 'off';
  /** The job's share of a contended card or donor, against other jobs' weights. */
  weight?: number;
  /** Keeps a copy on the host of all that is on a donor. */
  writeThrough?: boolean;
  allocator?: 'auto' | 'keep' | 'stream-ordered';
  quiet?: boolean;
  policy?: string;
  loopbackPeer?: number[];
  /** UUIDs of GPUs that may lend although the job cannot see them. */
  donorGpus?: string[];
}

/** PyTorch reads only the first of these that is set. */
const PYTORCH_VARIABLES = ['PYTORCH_CUDA_ALLOC_CONF', 'PYTORCH_HIP_ALLOC_CONF', 'PYTORCH_ALLOC_CONF'];
/** Settings by which a user has chosen PyTorch's allocator. */
const PYTORCH_CHOICE = /(^|,)\s*(backend\s*:|expandable_segments\s*:\s*true)/i;

const OTHER_ALLOCATORS = {
  XLA_PYTHON_CLIENT_ALLOCATOR: 'cuda_async',
  TF_GPU_ALLOCATOR: 'cuda_malloc_async',
};

/**
 * Asks the frameworks for stream-ordered allocation, which shows each tensor's true size and lifetime. What the job
 * itself tells PyTorch later is amended by native/uvm_hooks/intercept/getenv.cpp.
 */
function allocatorVariables(choice: NonNullable<JobOptions['allocator']>, base: NodeJS.ProcessEnv): Variables {
  if (choice === 'keep') return base.HUVM_ALLOCATOR === undefined ? {} : { HUVM_ALLOCATOR: choice };
  // Only the hook will know whether the job uses PyTorch, and so has to be told.
  const chosen = { HUVM_ALLOCATOR: choice, HUVM_CHOSE_ALLOCATOR: '1' };
  if (choice === 'stream-ordered') return { ...OTHER_ALLOCATORS, ...chosen };
  const added = Object.fromEntries(Object.entries(OTHER_ALLOCATORS).filter(([name]) => base[name] === undefined));
  const name = PYTORCH_VARIABLES.find((candidate) => base[candidate] !== undefined) ?? PYTORCH_VARIABLES[0];
  const given = (base[name] ?? '').replace(/[\s,]+$/, '');
  if (PYTORCH_CHOICE.test(given)) return { ...added, HUVM_ALLOCATOR: choice };
  return { ...added, ...chosen, [name]: `${given}${given && ','}backend:cudaMallocAsync` };
}

/** One kernel may name dozens of heaps, and all must fit on the card. Still smaller heaps would waste more memory. */
const XLA_HEAPS_IN_BUDGET = 64;

/**
 * Has XLA cut a step into parts that can be paged. The step then takes more memory in all, so this is only for a job
 * that has been given a budget, and so is expected to overflow.
 */
function xlaVariables({ allocator, gpuMemory }: JobOptions, base: NodeJS.ProcessEnv): Variables {
  const given = base.XLA_FLAGS?.trim() ?? '';
  const namesFile = given !== '' && !given.startsWith('-');
  if (allocator === 'keep' || gpuMemory === undefined || namesFile) return {};
  const flags = Object.entries({
    // All temporaries would be one allocation. XLA reads this size as a 32-bit integer.
    xla_multiheap_size_constraint_per_heap: Math.min(Math.ceil(gpuMemory / XLA_HEAPS_IN_BUDGET), 2 ** 31 - 1),
    // The step would be one graph, which the hook cannot launch node by node, since XLA keeps changing it.
    xla_gpu_enable_command_buffer: '',
  }).flatMap(([name, value]) => (given.includes(`--${name}`) ? [] : [`--${name}=${value}`]));
  return {
    XLA_FLAGS: [given, ...flags].join(' ').trim(),
    // It would warn thousands of times that a tensor is larger than a heap.
    TF_CPP_MIN_LOG_LEVEL: base.TF_CPP_MIN_LOG_LEVEL ?? '2',
  };
}

function preload(base: NodeJS.ProcessEnv): string {
  if (/[\s:]/.test(hookLibrary)) {
    throw new UserError(
      `LD_PRELOAD cannot name a path with a space or a colon: ${hookLibrary} (install huvm elsewhere)`,
    );
  }
  const others = (base.LD_PRELOAD ?? '').split(/[ :]/).filter((library) => library && library !== hookLibrary);
  // The user's own stay in front, where sanitizers and allocators must be.
  return [...others, requireBuilt(hookLibrary)].join(':');
}

/** The variables to add to `base`. What `options` leaves out is left as `base` has it. */
export function jobEnvironment(options: JobOptions, base: NodeJS.ProcessEnv = process.env): Variables {
  const settings = {
    LD_PRELOAD: preload(base),
    HUVM_SOCKET: options.socket,
    HUVM_JOB: options.job ?? randomBytes(4).toString('hex'),
    HUVM_GPU_MEMORY: options.gpuMemory,
    HUVM_HOST_MEMORY: options.hostMemory,
    HUVM_REPORT_MEMORY: options.reportMemory,
    HUVM_BLOCK_THRESHOLD: options.blockThreshold,
    HUVM_UNPAGED_BELOW: options.unpagedBelow,
    HUVM_MODE: options.mode,
    HUVM_RECOMPUTE: options.recompute,
    HUVM_WEIGHT: options.weight,
    HUVM_WRITE_THROUGH: options.writeThrough ? 1 : undefined,
    HUVM_QUIET: options.quiet ? 1 : undefined,
    HUVM_POLICY: options.policy,
    HUVM_LOOPBACK_PEER: options.loopbackPeer?.join(),
    HUVM_DONOR_GPUS: options.donorGpus?.join() || undefined,
  };
  const given = Object.entries(settings).filter(([, value]) => value !== undefined);
  return {
    ...allocatorVariables(options.allocator ?? 'auto', base),
    ...xlaVariables(options, base),
    ...Object.fromEntries(given.map(([name, value]) => [name, String(value)])),
  };
}
