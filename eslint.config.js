import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import ts from 'typescript-eslint';

/** Each of these folders may import only from those before it. */
const LAYERS = [
  ...'protocol cuda emulator pager prefetch verdict peer trace metrics doctor daemon kubernetes bench cli'
    .split(' ')
    .map((folder) => `src/${folder}`),
  'bench',
  'checks',
];
const oneWay = LAYERS.slice(0, -1).map((layer, at) => {
  // As an import spells them: a folder of src/ is one step up, and the others are two.
  const later = LAYERS.slice(at + 1).map((folder) => (folder.startsWith('src/') ? folder.slice(4) : `../${folder}`));
  const patterns = [
    { regex: `^(\\.\\./)+(${later.join('|').replaceAll('.', '\\.')})/`, message: 'Imports run one way.' },
  ];
  return { files: [`${layer}/**`], rules: { 'no-restricted-imports': ['error', { patterns }] } };
});

export default defineConfig(
  { ignores: ['build*/', 'dist*/'] },
  js.configs.recommended,
  ts.configs.recommended,
  { languageOptions: { globals: { console: false, process: false, setTimeout: false, clearTimeout: false } } },
  {
    files: ['src/**/*.ts', 'bench/**/*.ts', 'checks/**/*.ts'],
    extends: [ts.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
  },
  oneWay,
  { files: ['test/**'], rules: { '@typescript-eslint/no-explicit-any': 'off' } },
);
