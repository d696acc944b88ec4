import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import ts from 'typescript-eslint';

/** Each folder of src/ may import only from those before it. Only the command line imports from bench/. */
const LAYERS = 'protocol cuda emulator pager prefetch verdict peer trace metrics doctor daemon kubernetes cli'.split(
  ' ',
);
const oneWay = LAYERS.slice(0, -1).map((layer, at) => {
  const later = [...LAYERS.slice(at + 1), 'bench'];
  const patterns = [{ regex: `^(\\.\\./)+(${later.join('|')})/`, message: 'Imports run one way.' }];
  return { files: [`src/${layer}/**`], rules: { 'no-restricted-imports': ['error', { patterns }] } };
});

export default defineConfig(
  { ignores: ['build*/', 'dist*/'] },
  js.configs.recommended,
  ts.configs.recommended,
  { languageOptions: { globals: { console: false, process: false, setTimeout: false, clearTimeout: false } } },
  {
    files: ['src/**/*.ts', 'bench/**/*.ts'],
    extends: [ts.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
  },
  oneWay,
  { files: ['test/**'], rules: { '@typescript-eslint/no-explicit-any': 'off' } },
);
