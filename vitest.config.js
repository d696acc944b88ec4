import { defineConfig } from 'vitest/config';

export default defineConfig({
  // Most tests start real processes, which a busy machine slows down many times over.
  // By default one core is left idle.
  test: { maxWorkers: '100%', include: ['test/**/*.test.ts'], testTimeout: 120_000, hookTimeout: 120_000 },
});
