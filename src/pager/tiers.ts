import { FIRST_DONOR, HOST, type Place } from '../protocol/records.js';
import { greatest, sum } from '../sum.js';
import type { Resources } from './resources.js';
import { withinPeriod } from './step.js';
import { STEADY_LAP, type Trip } from './trips.js';

/** Enough for a few pieces to be on their way through a donor in each direction. */
const STAGING_FRAMES = 8;

export interface Tiers {
  placeOf(trip: Trip): Place;
  /** The donors that serve as further lanes to the host. */
  laneDonors: number[];
  /** The most that the plan keeps on each donor, staging included. */
  donorBytes: number[];
  usesHost: boolean;
}

/**
 * Gives trips to donors, in their order. One donor serves until its link is busy for a good part of the step: each
 * further one costs a context, and behind a switch it adds no speed. From then on they share by their rates.
 */
function park(trips: readonly Trip[], room: readonly number[], { donors }: Resources, seconds: readonly number[]) {
  const launches = seconds.length;
  const easySeconds = sum(seconds, Number) / 4;
  const held = room.map(() => new Float64Array(launches));
  const carried = room.map(() => 0);
  const places = trips.map((trip) => {
    const spans = withinPeriod({ from: trip.leaves, to: Math.min(trip.ends + 1, trip.leaves + launches) }, launches);
    const fits = (donor: number): boolean =>
      spans.every(({ from, to }) => held[donor].subarray(from, to).every((bytes) => bytes + trip.bytes <= room[donor]));
    const busy = (donor: number): number => Math.max(easySeconds, (carried[donor] + trip.bytes) / donors[donor].rate);
    const donor = [...room.keys()].sort((a, b) => busy(a) - busy(b) || donors[b].rate - donors[a].rate).find(fits);
    if (donor === undefined) return HOST;
    carried[donor] += trip.bytes;
    for (const { from, to } of spans) for (let at = from; at < to; at++) held[donor][at] += trip.bytes;
    return FIRST_DONOR + donor;
  });
  return { places, peaks: held.map(greatest) };
}

/** Sends every trip to a donor if they all fit. If not, the donors also become lanes to the host. */
export function chooseTiers(allTrips: readonly Trip[], resources: Resources, seconds: readonly number[]): Tiers {
  const launches = seconds.length;
  const { donors, frameBytes } = resources;
  const trips = allTrips.filter(({ leaves }) => Math.floor(leaves / launches) === STEADY_LAP);
  // The shortest have the least time for a slow link.
  trips.sort((a, b) => a.ends - a.leaves - (b.ends - b.leaves));
  const leases = donors.map(({ leaseBytes }) => leaseBytes);
  let staging = leases.map(() => 0);
  let parked = park(trips, leases, resources, seconds);
  if (parked.places.includes(HOST)) {
    staging = donors.map(({ leaseBytes, hostRate }) =>
      hostRate > 0 && leaseBytes >= 2 * frameBytes ? Math.min(leaseBytes, STAGING_FRAMES * frameBytes) : 0,
    );
    const room = leases.map((bytes, donor) => bytes - staging[donor]);
    if (staging.some((bytes) => bytes > 0)) parked = park(trips, room, resources, seconds);
  }

  const keyOf = (trip: Trip): string => `${trip.block} ${trip.piece} ${trip.leaves % launches}`;
  const places = new Map(trips.map((trip, index) => [keyOf(trip), parked.places[index]]));
  return {
    placeOf: (trip) => places.get(keyOf(trip)) ?? parked.places.at(0) ?? HOST,
    laneDonors: [...staging.keys()].filter((donor) => staging[donor] > 0),
    donorBytes: parked.peaks.map((bytes, donor) => bytes + staging[donor]),
    usesHost: parked.places.includes(HOST),
  };
}
