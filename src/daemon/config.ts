// The operator's config file. docs/operating.md describes the fields.
import { spawnSync } from 'node:child_process';
import { z } from 'zod';
import { gpuId, readJsonFile, size } from '../json-file.js';
import { MAX_USERS_PER_GPU } from '../peer/quotas.js';
import { formatSize, MIN_BLOCK_BYTES } from '../sizes.js';

/** A directory service that is down must not hold up a reload for long. */
const LOOKUP_MS = 2000;
export const ADDRESS_HELP = 'HOST:PORT (try 127.0.0.1:9486, or none)';

export function parseAddress(text: string): { host: string; port: number } | undefined {
  const [, bracketed, plain, port] = /^(?:\[(.+)\]|([^:]+)):(\d+)$/.exec(text) ?? [];
  return Number(port) <= 65_535 ? { host: bracketed ?? plain, port: Number(port) } : undefined;
}

const memory = size.refine(
  (bytes) => bytes === 0 || bytes >= MIN_BLOCK_BYTES,
  `expected 0, or at least ${formatSize(MIN_BLOCK_BYTES)} (a bare number is bytes; try "16g")`,
);
const gpuMemory = memory.refine((bytes) => bytes > 0, 'no job can run in no GPU memory');

const quota = z.strictObject({ gpuMemory, peerMemory: memory, hostMemory: memory }).partial();
const userQuota = quota.extend({ maxWeight: z.number().min(1).max(1000), historyMemory: memory }).partial();

function uidOf(user: string): number | undefined {
  if (/^\d+$/.test(user)) return Number(user);
  if (user.includes('\0')) return undefined;
  const { status, stdout } = spawnSync('id', ['-u', '--', user], { encoding: 'utf8', timeout: LOOKUP_MS });
  return user && status === 0 ? Number(stdout) : undefined;
}

type Warn = (message: string) => void;

/** Accounts come and go without the file being touched, so an unknown one is no error. */
const users = (warn: Warn) =>
  z.record(z.string(), userQuota).transform((quotas, context) => {
    const byUid = new Map<number, z.infer<typeof userQuota>>();
    for (const [user, own] of Object.entries(quotas)) {
      const uid = uidOf(user);
      if (uid === undefined) warn(`there is no user ${JSON.stringify(user)}, so that entry is passed over`);
      else if (byUid.has(uid))
        context.addIssue({ code: 'custom', path: [user], message: `uid ${uid} is listed twice` });
      else byUid.set(uid, own);
    }
    return byUid;
  });

const schema = (warn: Warn) =>
  z
    .strictObject({
      socket: z.string().startsWith('/', 'expected a full path'),
      listen: z.string().refine((text) => text === 'none' || parseAddress(text), `expected ${ADDRESS_HELP}`),
      logLevel: z.enum(['error', 'warn', 'info']),
      lendGpus: z.array(gpuId),
      headroom: memory,
      maxLease: memory,
      gpuMemory,
      hostMemory: memory,
      usersPerGpu: z.int().min(1).max(MAX_USERS_PER_GPU),
      job: quota,
      user: userQuota,
      users: users(warn),
    })
    .partial();

export type Config = z.infer<ReturnType<typeof schema>>;

export const loadConfig = (path: string, warn: Warn = () => {}): Config =>
  readJsonFile(
    path,
    schema((message) => warn(`${path}: ${message}`)),
    'config',
  );
