/** What a job has to plan with. Rates are bytes a second, in each direction. */
export interface Resources {
  frames: number;
  frameBytes: number;
  hostLimitBytes: number;
  /** The job's own link to the host. */
  hostRate: number;
  /** One for each donor of the hook's `hello`, in that order. */
  donors: Donor[];
}

export interface Donor {
  leaseBytes: number;
  /** The link between the donor and the job's card. */
  rate: number;
  /** What the donor's own link to the host adds, after shared switches and host memory. 0 rules out the two stages. */
  hostRate: number;
}
