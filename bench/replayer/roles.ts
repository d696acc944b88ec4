// Casts each launch of a trace as an entry point of the replay kernel, so that a pager sees what it saw in the job: as
// many different kernels, each of which always writes the same of its arguments.
import type { TraceLaunch } from '../../src/trace/trace.js';

export interface Role {
  /** An index into `Roles.names`. */
  entryPoint: number;
  /**
   * One that is `shown` is there a second time, as the input of a kernel that works in place. What is `replaced` is
   * written whatever it held, as a product's output and its workspace are.
   */
  operands: { id: number; use: 'written' | 'replaced' | 'shown' | 'read' }[];
  repeatable: boolean;
}

/** More would only slow the driver's compiler. Further kernels share entry points, and further launches write all. */
const MAX_KERNELS = 256;
const MAX_ENTRY_POINTS = 1024;
/** A pager knows by this name that a kernel can be run again, even in place. */
const ELEMENTWISE = '_ZN2at6native18elementwise_kernel';
/** And by these that it is a matrix product, which may be given a workspace. */
const PRODUCT = /^(nvjet_|ampere_|turing_|volta_|sm[89]0_xmma_|_ZN7cutlass7Kernel2I)/;

/** A pager may take kernels whose names differ only in their digits for one. */
const inLetters = (index: number): string => String(index).replace(/\d/g, (digit) => 'ABCDEFGHIJ'[Number(digit)]);

export class Roles {
  readonly names: string[] = [];
  private readonly kernels = new Map<string, number>();
  private readonly entryPoints = new Map<string, number>();
  private readonly known = new Map<TraceLaunch, Role>();

  /** A launch with more operands than `maxOperands` is split, so their places say nothing. */
  constructor(private readonly maxOperands: number) {}

  of(launch: TraceLaunch): Role {
    const role = this.known.get(launch) ?? this.cast(launch);
    this.known.set(launch, role);
    return role;
  }

  private cast({ kernel, names, writes = names, repeatable = false }: TraceLaunch): Role {
    const number = this.kernels.get(kernel) ?? this.kernels.size % MAX_KERNELS;
    this.kernels.set(kernel, number);
    const written = new Set(writes);
    const operands = (ids: number[], use: Role['operands'][number]['use']) => ids.map((id) => ({ id, use }));
    const reads = names.filter((id) => !written.has(id));
    const product = PRODUCT.exec(kernel)?.[0];
    const exact = [
      ...operands(writes, repeatable && product ? 'replaced' : 'written'),
      ...operands(repeatable && !product ? writes : [], 'shown'),
      ...operands(reads, 'read'),
    ];
    const key = `${number} ${writes.length} ${repeatable}`;
    const fits =
      exact.length <= this.maxOperands && (this.entryPoints.has(key) || this.names.length < MAX_ENTRY_POINTS);
    // A pager may go by the namespaces of a C++ name. Nothing else of a trace's text gets into PTX.
    const namespaces = /^_ZN\w{0,10}/.exec(kernel)?.[0] ?? '';
    return fits && (repeatable || reads.length > 0)
      ? {
          entryPoint: this.entryPoint(key, repeatable ? (product ?? ELEMENTWISE) : namespaces),
          operands: exact,
          repeatable,
        }
      : {
          entryPoint: this.entryPoint(`${number}`, namespaces),
          operands: operands(names, 'written'),
          repeatable: false,
        };
  }

  private entryPoint(key: string, prefix: string): number {
    const index =
      this.entryPoints.get(key) ?? this.names.push(`${prefix}huvm_replay_${inLetters(this.names.length)}`) - 1;
    this.entryPoints.set(key, index);
    return index;
  }
}
