/** The variables that describe an emulated machine and say where its state is, or undefined on a real machine. */
export function emulatorVariables(env: NodeJS.ProcessEnv): Record<string, string> | undefined {
  const { HUVM_EMULATOR_MACHINE, HUVM_EMULATOR_STATE } = env;
  return HUVM_EMULATOR_MACHINE && HUVM_EMULATOR_STATE ? { HUVM_EMULATOR_MACHINE, HUVM_EMULATOR_STATE } : undefined;
}
