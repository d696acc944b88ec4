/** Who may use the GPU. A turn goes to the lowest rank that is waiting, so that a deadline cuts off the last checks. */
export class Turns {
  private readonly waiting: { rank: number; shared: boolean; begin: () => void }[] = [];
  private users = 0;
  private shared = false;

  /** Tasks that are `shared` judge no timing, and run side by side. */
  async take<T>(rank: number, shared: boolean, task: () => Promise<T>): Promise<T> {
    await new Promise<void>((begin) => {
      this.waiting.push({ rank, shared, begin });
      this.admit();
    });
    try {
      return await task();
    } finally {
      this.users--;
      this.admit();
    }
  }

  private admit(): void {
    for (const next of this.waiting.toSorted((a, b) => a.rank - b.rank)) {
      if (this.users > 0 && !(this.shared && next.shared)) continue;
      this.waiting.splice(this.waiting.indexOf(next), 1);
      this.shared = next.shared;
      this.users++;
      next.begin();
    }
  }
}
