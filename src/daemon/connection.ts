// One client of the daemon's socket: a hook's context, or the command line with a request.
import type { Socket } from 'node:net';
import { addon } from '../addon.js';
import { messageOf } from '../errors.js';
import { Tenant } from '../peer/tenant.js';
import { decodeRequest, encodeAnswer } from '../protocol/control.js';
import { decodeHookMessage, encodeLeases, encodeSynced, encodeTiming } from '../protocol/messages.js';
import type { Hello, HookMessage } from '../protocol/messages.js';
import { POLICIES, usesPlans } from '../protocol/policy.js';
import { MAX_MESSAGE_BYTES, ProtocolError, readBodies } from '../protocol/wire.js';
import type { Daemon } from './daemon.js';
import { Planner } from './planner.js';
import { statusOf, welcomeOf } from './report.js';

const LEASE_VALID_MS = 10_000;
const LEASE_RENEWAL_MS = 2000;
const MAX_UNSENT_BYTES = 2 * MAX_MESSAGE_BYTES;
const MAX_DONORS = 64;
const MAX_NAME_LENGTH = 256;

/** Node offers a socket's descriptor in no other way. */
const descriptorOf = (socket: Socket): number => (socket as unknown as { _handle: { fd: number } })._handle.fd;

class HookConnection {
  readonly tenant: Tenant;
  /** Made at the first records, which only a job that is short of memory sends. */
  private planner?: Planner;
  private sentLeases = '';
  private renewedAt = 0;

  constructor(
    private readonly daemon: Daemon,
    private readonly socket: Socket,
    hello: Hello,
  ) {
    const policy = POLICIES.find((name) => name === (hello.policy || 'full'));
    const card = daemon.gpus.find(({ uuid }) => uuid === hello.gpu);
    if (!policy) throw new ProtocolError(`HUVM_POLICY is not one of ${POLICIES.join(', ')}`);
    if (!card) throw new ProtocolError("the job's GPU is not one of this daemon's");
    if (hello.donors.length > MAX_DONORS) throw new ProtocolError(`a job can have at most ${MAX_DONORS} donors`);
    const peer = addon().peerCredentials(descriptorOf(socket));
    const [job, command] = [hello.job || String(peer.pid), hello.command].map((text) => text.slice(0, MAX_NAME_LENGTH));
    this.tenant = new Tenant({ ...hello, job, command }, policy, card, peer);
    // The leases come last, because the job waits for them alone.
    if (!usesPlans(policy)) this.send(encodeTiming(false));
    daemon.admit(this.tenant, () => this.sendLeases());
  }

  async handle(message: HookMessage): Promise<void> {
    switch (message.type) {
      case 'hello':
        throw new ProtocolError('a second hello');
      case 'records':
        if (!usesPlans(this.tenant.policy)) return;
        this.planner ??= new Planner(
          (answer) => this.send(answer),
          (reason) => this.daemon.log.error({ job: this.tenant.hello.job, reason }, 'planning failed for this job'),
        );
        // A copy, because a view would take the whole of the socket's buffer to the other thread.
        return this.planner.submit({ records: new Uint8Array(message.bytes) });
      case 'stats':
        this.daemon.update(this.tenant, message);
        return this.planner?.submit({ resources: this.daemon.lender.resourcesOf(this.tenant) });
      case 'sync':
        await this.planner?.drain();
        return this.send(encodeSynced());
    }
  }

  close(): void {
    this.planner?.close();
    this.daemon.dismiss(this.tenant);
  }

  private sendLeases(): void {
    const lentBytes = this.daemon.lender.surveyOf(this.tenant.card)?.lentBytes ?? 0;
    const leases = `${this.tenant.leases.join()} ${lentBytes}`;
    const due = leases !== this.sentLeases || performance.now() - this.renewedAt >= LEASE_RENEWAL_MS;
    // A stopped job reads nothing, and needs only the latest leases when it goes on.
    if (!due || this.socket.writableLength > MAX_MESSAGE_BYTES) return;
    this.send(encodeLeases(this.tenant.leases, LEASE_VALID_MS, lentBytes));
    [this.sentLeases, this.renewedAt] = [leases, performance.now()];
  }

  private send(message: Uint8Array): void {
    if (this.socket.writableLength > MAX_UNSENT_BYTES) this.socket.destroy(new ProtocolError('it does not read'));
    else if (this.socket.writable) this.socket.write(message);
  }
}

/** Serves a client until it leaves or breaks the protocol. Its next message is read only when the last is dealt with. */
export async function serve(daemon: Daemon, socket: Socket): Promise<void> {
  let hook: HookConnection | undefined;
  try {
    for await (const body of readBodies(socket)) {
      const request = hook ? undefined : decodeRequest(body);
      if (request) {
        if (request === 'join') daemon.watch(addon().peerCredentials(descriptorOf(socket)).pid);
        const answer = encodeAnswer(request === 'join' ? welcomeOf(daemon) : statusOf(daemon));
        await new Promise<void>((resolve) => socket.end(answer, resolve));
        break;
      }
      const message = decodeHookMessage(body);
      if (hook) await hook.handle(message);
      else if (message.type === 'hello') hook = new HookConnection(daemon, socket, message);
      else throw new ProtocolError('the first message is not hello');
    }
  } catch (error) {
    // An error with a code is the socket's own, and only means that the client has gone.
    if (!(error as NodeJS.ErrnoException).code) {
      daemon.log.warn({ job: hook?.tenant.hello.job, reason: messageOf(error) }, 'cut off a client');
    }
  } finally {
    socket.destroy();
    hook?.close();
  }
}
