// The command line. Each command is imported when it is chosen, so that `huvm run` starts quickly.
import { Command, Option } from 'commander';
import { UserError } from '../errors.js';
import { say } from '../say.js';
import { description, version } from '../version.js';
import type { DaemonOptions } from './daemon.js';
import type { PluginOptions } from './device-plugin.js';
import type { DoctorOptions } from './doctor.js';
import type { DrainOptions } from './drain.js';
import { CannotRun } from './exec.js';
import { blockSize, gpuIds, gpuSize, list, moreGpuIds, reason, seconds, size, usersPerGpu, weight } from './options.js';
import type { RunOptions } from './run.js';

// Without a listener, Node would open its debugger on a port that any user of the machine can reach.
process.on('SIGUSR1', () => {});

const emulate = (): Option => new Option('--emulate <machine>', 'h200, hgx-h200, dgx1, or a machine file');

const program = new Command('huvm')
  .description(description)
  .version(version)
  .enablePositionalOptions()
  .configureOutput({
    outputError: (text) =>
      say(
        text
          .trim()
          .replace(/^error: /, '')
          .replaceAll('\n', ' '),
      ),
  });

program
  .command('run')
  .description('run a command, with more GPU memory than its card has')
  .usage('[options] -- COMMAND...')
  .argument('[command...]')
  .passThroughOptions()
  .option('--gpu-memory <size>', 'the budget on the card (default: its share of the card)', gpuSize)
  .option('--host-memory <size>', 'the limit in host memory (default: three quarters of what is available)', size)
  .option('--report-memory <size>', 'what the job is told that the card has (default: the budget)', gpuSize)
  .option('--gpu <id>', 'the card to run on, by index or UUID, or auto for the least loaded')
  .option('--name <name>', 'what status, suspend and the metrics call the job (default: a random one)')
  .option('--weight <number>', "its share of a contended card, against other jobs' weights (default: 1)", weight)
  .option('--write-through', 'keep a copy on the host of all that is on donors, to survive the loss of one')
  .option('--donor-gpus <ids>', 'GPUs that may lend although the job cannot see them, or none', gpuIds)
  .option('--no-borrow', 'borrow from no GPU at all, and page to the host alone')
  .addOption(
    new Option('--recompute <when>', 'drop blocks and make them again, where that is faster (default: auto)').choices([
      'auto',
      'off',
    ]),
  )
  .addOption(
    new Option('--mode <mode>', 'move blocks, look for hidden pointers, or move nothing').choices([
      'paged',
      'check',
      'in-place',
    ]),
  )
  .option(
    '--unpaged-below <size>',
    'leave smaller plain allocations to the driver, so that CUDA IPC works on them',
    size,
  )
  .option('--block-threshold <size>', 'page allocations from this size up, at most 2m (default: 2m)', blockSize)
  .addOption(
    new Option('--allocator <choice>', 'ask the framework for stream-ordered allocation, keep its own, or insist')
      .choices(['auto', 'keep', 'stream-ordered'])
      .default('auto'),
  )
  .option('--record <file>', 'write a trace, for huvm bench')
  .option('--timeline <file>', 'write a timeline, for Perfetto')
  .option('--quiet', "leave out the summary, and the note on PyTorch's allocator")
  .option('--loopback-peer <sizes>', 'make part of the card itself a donor, for testing', list(gpuSize))
  .addOption(emulate())
  .action(async (command: string[], options: RunOptions) => (await import('./run.js')).run(command, options));

program
  .command('daemon')
  .description("plan for a machine's jobs, lend them spare GPU memory, and serve /metrics")
  .option('--socket <path>', 'where jobs connect (default: HUVM_SOCKET, or /run/huvm/huvm.sock)')
  .option('--listen <host:port>', 'where to serve /metrics and /healthz, or none (default: 127.0.0.1:9486)')
  .option('--config <file>', 'settings and limits, in JSON; flags go before it')
  .option('--check', 'check the settings, and start nothing')
  .option('--lend-gpus <ids>', 'the GPUs that may lend, or none (default: all)', gpuIds)
  .option('--headroom <size>', 'what stays free on each donor (default: 1g, or an eighth of a small card)', size)
  .option('--max-lease <size>', 'the most that each donor lends, net of contexts', size)
  .option(
    '--pod-resources <socket>',
    "serve the device plugin's pods, and ask this socket of the kubelet's for their names",
  )
  .addOption(emulate())
  .addOption(new Option('--own', 'for huvm run: leave with the last job').hideHelp())
  .action(async (options: DaemonOptions) => (await import('./daemon.js')).daemon(options));

program
  .command('device-plugin')
  .description("offer the daemon's cards to Kubernetes' pods")
  .option('--resource <name>', 'what pods ask for in their limits', 'huvm.io/gpu')
  .option('--pods-per-gpu <count>', 'how many containers may share a card', usersPerGpu, 4)
  .option('--gpus <ids>', 'the cards that pods get (default: all)', gpuIds)
  .option('--cdi', 'name GPUs to the runtime as CDI devices, and not in NVIDIA_VISIBLE_DEVICES')
  .option('--plugins <folder>', "the kubelet's folder for device plugins", '/var/lib/kubelet/device-plugins')
  .option('--libraries <folder>', 'where on the node to put the hook, for pods to mount', '/var/lib/huvm')
  .action(async (options: PluginOptions) => (await import('./device-plugin.js')).devicePlugin(options));

program
  .command('status')
  .description("show the daemon's GPUs and jobs")
  .option('--json', 'print JSON')
  .option('--watch', 'print again every second')
  .action(async (options: { json?: boolean; watch?: boolean }) => (await import('./status.js')).status(options));

program
  .command('suspend')
  .description('hold a job at its next launch, and empty its card and its leases to the host')
  .argument('<job>', 'its name, or the pid of one of its processes')
  .action(async (job: string) => (await import('./suspend.js')).suspend(job));

program
  .command('resume')
  .description('let a suspended job carry on')
  .argument('<job>', 'its name, or the pid of one of its processes')
  .action(async (job: string) => (await import('./suspend.js')).resume(job));

program
  .command('drain')
  .description('stop GPUs from lending, and return once nothing is borrowed there')
  .argument('<gpus...>', 'indexes or UUIDs', moreGpuIds)
  .option('--reason <word>', 'a name by which undrain can withdraw this drain alone', reason, 'operator')
  .option('--wake', 'let suspended borrowers run until they have given their memory back')
  .option('--timeout <seconds>', 'fail if memory is still borrowed after so long (default: wait for ever)', seconds)
  .action(async (ids: string[], options: DrainOptions) => (await import('./drain.js')).drain(ids, options));

program
  .command('undrain')
  .description('let drained GPUs lend again')
  .argument('<gpus...>', 'indexes or UUIDs', moreGpuIds)
  .option('--reason <word>', 'withdraw only the drain of this name (default: all)', reason)
  .action(async (ids: string[], options: { reason?: string }) => (await import('./drain.js')).undrain(ids, options));

program
  .command('doctor')
  .description('check the driver, the GPUs and their links, with a verified copy over each path')
  .option('--json', 'print JSON')
  .addOption(emulate())
  .action(async (options: DoctorOptions) => (await import('./doctor.js')).doctor(options));

if (!['run', 'daemon', 'device-plugin', 'drain', 'undrain'].includes(process.argv[2])) {
  (await import('./bench.js')).addBenchCommand(program);
  // A reader such as `head` may leave early.
  process.stdout.on('error', () => process.exit());
}

try {
  await program.parseAsync();
} catch (error) {
  if (!(error instanceof UserError)) throw error;
  say(error.message);
  process.exit(error instanceof CannotRun ? error.status : 1);
}
