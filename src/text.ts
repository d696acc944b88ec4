import Table from 'cli-table3';

/** Keeps a user's text from steering the terminal that shows it. */
export const printable = (text: string): string => text.replace(/[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu, '?');

const BORDERS = ['top', 'bottom'].flatMap((edge) => [edge, `${edge}-mid`, `${edge}-left`, `${edge}-right`]);
BORDERS.push('left', 'left-mid', 'mid', 'mid-mid', 'right', 'right-mid');

function layOut(rows: string[][], options: Table.TableConstructorOptions): string {
  const lines = new Table({
    chars: { ...Object.fromEntries(BORDERS.map((name) => [name, ''])), middle: '  ' },
    style: { 'padding-left': 0, 'padding-right': 0, head: [], border: [] },
    ...options,
  });
  for (const row of rows) lines.push(row.map(printable));
  return lines.toString().replace(/ +$/gm, '');
}

/** Lines cells up in columns, without borders. Columns that `align` leaves out are aligned left. */
export const table = (rows: string[][], align: ('left' | 'right')[] = []): string => layOut(rows, { colAligns: align });

/** Cuts text to so many columns of a terminal, with an ellipsis. */
export const clip = (text: string, columns: number): string => layOut([[text]], { colWidths: [columns] });

/** Breaks text between its words into lines of at most so many columns. */
export const wrap = (text: string, columns: number): string[] =>
  layOut([[text]], { colWidths: [columns], wordWrap: true }).split('\n');
