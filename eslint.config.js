import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import ts from 'typescript-eslint';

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
  { files: ['test/**'], rules: { '@typescript-eslint/no-explicit-any': 'off' } },
);
