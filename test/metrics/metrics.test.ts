import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { jobEnvironment } from '../../src/environment.js';
import { packageRoot } from '../../src/paths.js';
import { MiB } from '../../src/sizes.js';
import { eventually, HUVM, JOB, server } from '../support/server.js';

async function pagingJob() {
  const site = await server({ lendGpus: ['1'], maxLease: 32 * MiB });
  const options = { socket: site.socket, job: 'a"b\\\n\x1b[2J', gpuMemory: 64 * MiB, quiet: true };
  const job = site.start(JOB, { ...site.onMachine(), ...jobEnvironment(options, {}) });
  await job.hold(128);
  return { ...site, job };
}

test("a job's series show its paging, keep its name as text, and end with it", async () => {
  const { job, metrics, machine, run } = await pagingJob();
  const labels = `job_id="a\\"b\\\\??[2J",pid="${job.child.pid}",UUID="${machine.gpus[0].uuid}"`;
  const text = await eventually(async () => {
    const text = await metrics();
    const value = (name: string, more = '') =>
      Number(text.split(`\nhuvm_job_${name}{${more}${labels}} `)[1]?.split('\n')[0]);
    expect(value('faults_total')).toBeGreaterThan(0);
    expect(value('held_bytes', 'tier="peer",')).toBe(32 * MiB);
    expect(value('held_bytes', 'tier="host",')).toBeGreaterThanOrEqual(32 * MiB);
    expect(value('moved_bytes_total', 'tier="host",direction="out",')).toBeGreaterThanOrEqual(32 * MiB);
    expect(value('lease_bytes', `donor="${machine.gpus[1].uuid}",`)).toBe(32 * MiB);
    const over = (link: string, gpu: number) =>
      value('link_bytes_total', `link="${link}",via="${machine.gpus[gpu].uuid}",direction="out",`);
    expect(over('nvlink', 1)).toBe(value('moved_bytes_total', 'tier="peer",direction="out",'));
    expect(over('pcie', 0) + (over('pcie', 1) || 0)).toBe(value('moved_bytes_total', 'tier="host",direction="out",'));
    expect(value('stall_seconds_total')).toBeGreaterThan(0);
    return text;
  });
  expect(text).toContain(`huvm_build_info{version="${run([HUVM, '--version']).stdout.trim()}",`);
  expect(text).toContain(`huvm_gpu_info{gpu="2",name="Emulated GPU",UUID="${machine.gpus[2].uuid}"} 1`);
  const documented = readFileSync(join(packageRoot, 'docs/metrics.md'), 'utf8').match(/(?<=^\| `)huvm_\w+/gm);
  expect(text.match(/(?<=^# TYPE )\w+/gm)).toEqual(documented);
  expect(run([HUVM, 'status']).stdout).toContain('a"b\\??[2J');

  await job.end();
  await eventually(async () => expect(await metrics()).not.toMatch(/^huvm_job_/m));
});

test.skipIf(spawnSync('promtool', ['--version']).error)('promtool accepts the metrics', async () => {
  const input = await (await pagingJob()).metrics();
  expect(spawnSync('promtool', ['check', 'metrics'], { input, encoding: 'utf8' })).toMatchObject({
    status: 0,
    stderr: '',
  });
});
