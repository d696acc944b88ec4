import { resolve } from 'node:path';
import { operatorSocket } from '../daemon/client.js';
import { jobEnvironment } from '../environment.js';
import { runPlugin, type PluginSettings } from '../kubernetes/plugin.js';

export type PluginOptions = Omit<PluginSettings, 'socket' | 'jobVariables'>;

export const devicePlugin = (options: PluginOptions): Promise<never> =>
  runPlugin({
    ...options,
    socket: operatorSocket(),
    plugins: resolve(options.plugins),
    libraries: resolve(options.libraries),
    jobVariables: (job) => jobEnvironment(job, {}),
  });
