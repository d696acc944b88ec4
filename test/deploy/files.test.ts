// The files in deploy/, held against the programs that read them.
import { spawn, spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { loadConfig } from '../../src/daemon/config.js';
import { packageRoot } from '../../src/paths.js';
import { MiB } from '../../src/sizes.js';
import { version } from '../../src/version.js';
import { scratchFile } from '../support/replays.js';
import { eventually, server } from '../support/server.js';

const deployed = (name: string) => join(packageRoot, 'deploy', name);
const run = (program: string, ...args: string[]) => spawnSync(program, args, { encoding: 'utf8' });
const has = (program: string) => !run(program, '--version').error;

test('the sample config is valid', () => expect(loadConfig(deployed('config.json'))).toHaveProperty('listen'));

test("the chart has the package's version", () => {
  const chart = readFileSync(deployed('helm/Chart.yaml'), 'utf8');
  expect(chart.match(/(?<=^(version|appVersion): ).*/gm)).toEqual([version, version]);
});

test.runIf(has('systemd-analyze'))('systemd accepts the unit, without a warning', () => {
  expect(run('systemd-analyze', 'verify', deployed('huvm.service'))).toMatchObject({ status: 0, stderr: '' });
});

test.runIf(has('promtool'))('each alert fires when it should, and only then', () => {
  const result = run('promtool', 'test', 'rules', join(import.meta.dirname, 'alerts.yml'));
  expect(result.status, result.stdout + result.stderr).toBe(0);
});

test.runIf(has('prometheus'))(
  'every query of the dashboard finds data in a Prometheus that scrapes the daemon',
  async () => {
    const { job, daemon } = await server({ lendGpus: ['1'], maxLease: 32 * MiB });
    await job(0, 128, ['--gpu-memory=64m']);
    const scrape = {
      job_name: 'huvm',
      scrape_interval: '200ms',
      static_configs: [{ targets: [new URL(daemon.metricsUrl!).host] }],
    };
    const config = scratchFile('prometheus.yml', JSON.stringify({ scrape_configs: [scrape] }));
    const flags = [`--config.file=${config}`, `--storage.tsdb.path=${config}.data`, '--web.listen-address=127.0.0.1:0'];
    const prometheus = spawn('prometheus', flags, { stdio: ['ignore', 'ignore', 'pipe'] });
    onTestFinished(() => new Promise((resolve) => prometheus.on('close', () => resolve()).kill('SIGKILL')));
    let log = '';
    prometheus.stderr.on('data', (text) => (log += text));
    const address = await eventually(() => /Listening on.*address=(\S+)/.exec(log)![1]);

    const { panels } = JSON.parse(readFileSync(deployed('dashboard.json'), 'utf8'));
    for (const { expr, legendFormat } of panels.flatMap(({ targets }) => targets)) {
      const query = expr.replaceAll('$instance', '.*').replaceAll('$__rate_interval', '1m');
      await eventually(async () => {
        const { data } = await (
          await fetch(`http://${address}/api/v1/query?query=${encodeURIComponent(query)}`)
        ).json();
        expect(data.result.length, query).toBeGreaterThan(0);
        expect(Number(data.result[0].value[1]), query).toBeGreaterThanOrEqual(0);
        for (const label of legendFormat.match(/(?<={{)\w+/g) ?? [])
          expect(data.result[0].metric).toHaveProperty(label);
      });
    }
  },
);
