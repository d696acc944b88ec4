import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { packageRoot } from './paths.js';

const manifest = readFileSync(join(packageRoot, 'package.json'), 'utf8');

export const { version, description } = JSON.parse(manifest) as { version: string; description: string };
