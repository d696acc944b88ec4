// huvm builds without the CUDA toolkit, so its own declarations are held against cuda.h wherever that is installed.
import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { packageRoot } from '../../src/paths.js';
import { COMPILER, hookedNames } from './support.js';

const HEADER = join(process.env.CUDA_HOME ?? '/usr/local/cuda', 'include/cuda.h');
const header = existsSync(HEADER) ? readFileSync(HEADER, 'utf8') : '';
/** Older headers lack some of the calls. */
const isRecent = Number(/#define CUDA_VERSION (\d+)/.exec(header)?.[1]) >= 13000;
const abi = readFileSync(join(packageRoot, 'native/cuda/abi.h'), 'utf8');

const LEFT_ALONE = [
  // They give or take the addresses of memory that is not the hook's.
  /^cu(Module|Library)Get|^cuMemHostGetDevicePointer$|^cuIpc(Open|Close)|^cuMemPool(Ex|Im)portPointer$|GetMapped/,
  // The job's own virtual memory.
  /^cuMem(Address(Reserve|Free)|[GS]etAccess)$|^cuMulticastBindAddr$/,
  // Managed memory.
  /^cuMem(Prefetch|Advise|Discard|RangeGet)|^cuStreamAttachMemAsync$/,
  // They only read a node, or are about a graph's own allocations.
  /^cuGraphMem\w+NodeGetParams$|^cuGraphAddMemFreeNode$/,
  // Texture references went with CUDA 12, and attributes touch no data.
  /^cuTexRef[GS]etAddress|^cuPointerSetAttribute$/,
];

/** The compiler's errors for code that has both sets of declarations, and every version of every call. */
function errorsIn(code: string, beforeHeader = ''): string[] {
  const input = `#include <type_traits>
    #include "uvm_hooks/base/driver.h"
    #include "uvm_hooks/intercept/table.h"
    ${beforeHeader}
    #define __CUDA_API_VERSION_INTERNAL
    #include "${HEADER}"
    ${code}`;
  const flags = [...COMPILER[1], '-fsyntax-only', '-w', '-xc++', '-'];
  const { status, stderr } = spawnSync(COMPILER[0], flags, { input, encoding: 'utf8' });
  return status === 0 ? [] : (stderr.match(/error.*/g) ?? [stderr]);
}

describe.runIf(isRecent)('against cuda.h', () => {
  test('the constants of abi.h', () => {
    const names = [...abi.matchAll(/^constexpr \S+ (\w+) =/gm)].map(([, name]) => name);
    expect(names.length).toBeGreaterThan(30);
    // Some are macros for pointers in cuda.h, which no static_assert can read.
    const valueOf = (name: string) => RegExp(`#define ${name}(?:_AS_INT)? .*(0x\\w+)`).exec(header)?.[1] ?? name;
    const own = names.map((name) => `constexpr long own_${name} = huvm::${name};`);
    const checks = names.map((name) => `static_assert(${valueOf(name)} == own_${name}, "${name}");`);
    expect(errorsIn(checks.join('\n'), own.join('\n'))).toEqual([]);
  });

  test('the structs of abi.h', () => {
    const checks = [...abi.matchAll(/^struct (\w+) \{([^}]*)\}/gm)].flatMap(([, name, body]) => [
      `static_assert(sizeof(huvm::${name}) == sizeof(::${name}), "${name}");`,
      ...[...body.matchAll(/(\w+)(?:\[\d+\])?[,;]/g)].map(
        ([, field]) => `static_assert(offsetof(huvm::${name}, ${field}) == offsetof(::${name}, ${field}) &&
          sizeof(huvm::${name}::${field}) == sizeof(::${name}::${field}), "${name}.${field}");`,
      ),
    ]);
    expect(checks.length).toBeGreaterThan(60);
    checks.push(
      'static_assert(sizeof(CUDA_MEMCPY3D_PEER) == sizeof(CUDA_MEMCPY3D));',
      'static_assert(offsetof(CUDA_GRAPH_INSTANTIATE_PARAMS, flags) == 0 && offsetof(CUDA_RESOURCE_DESC, res) == 8);',
      'static_assert(offsetof(CUmemPoolProps, location) == offsetof(CUmemAllocationProp, location));',
    );
    expect(errorsIn(checks.join('\n'))).toEqual([]);
  });

  test("the parameters of the hooked calls, and of the hook's own", () => {
    const code = `
      template <typename T> constexpr int kindOf() {
        if (std::is_same_v<T, huvm::CUstream> || std::is_same_v<T, ::CUstream>) return -1;
        return std::is_pointer_v<T> ? 0 : sizeof(T);
      }
      template <typename... Own, typename Result, typename... Real>
      constexpr bool same(int (*)(Own...), Result (*)(Real...)) { return ((kindOf<Own>() == kindOf<Real>()) && ...); }
      namespace huvm {
        using Ptr = CUdeviceptr; using Size = std::size_t; using U64 = std::uint64_t; using In = const void*;
        using Handle = CUmemGenericAllocationHandle;
        #define ONE(symbol, parameters, ...) static_assert(same((int (*) parameters) nullptr, &::symbol), #symbol);
        #define TWO(symbol, suffix, parameters, ...) ONE(symbol, parameters)
        #define OWN(member, symbol, parameters) ONE(symbol, parameters)
        HUVM_HOOKS(ONE, TWO)
        HUVM_DRIVER_CALLS(OWN)
      }`;
    expect(errorsIn(code)).toEqual([]);
  });

  test('every call that takes a device address is hooked, or left alone for a reason', () => {
    const calls = [...header.matchAll(/CUresult\s+CUDAAPI\s+(\w+)\s*\(([^)]*)\)/g)];
    const stem = (name: string) => name.replace(/(_v\d)?(_pt..)?$/, '');
    const known = new Set(hookedNames().map(stem));
    const unhooked = calls
      .filter(([, name, parameters]) => /CUdeviceptr|CUDA_MEMCPY/.test(parameters) && !known.has(stem(name)))
      .map(([, name]) => stem(name));
    expect([...new Set(unhooked)].filter((name) => !LEFT_ALONE.some((kind) => kind.test(name)))).toEqual([]);
  });
});
