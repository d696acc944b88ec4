/** Bad input or a missing prerequisite. The command line prints the message as one line, without a stack. */
export class UserError extends Error {}

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));
