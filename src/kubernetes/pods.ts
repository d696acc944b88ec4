import type { Pod } from '../protocol/control.js';
import { call, podResources } from './grpc.js';

interface Listing {
  pods: { name: string; namespace: string; containers: { devices: { ids: string[] }[] }[] }[];
}

/** Asks the kubelet which pod has each seat. */
export async function podsBySeat(socket: string): Promise<Map<string, Pod>> {
  const { pods } = await call<Listing>(socket, podResources.List, {});
  return new Map(
    pods.flatMap(({ name, namespace, containers }) =>
      containers
        .flatMap(({ devices }) => devices.flatMap(({ ids }) => ids))
        .map((id) => [id, { namespace, pod: name }] as const),
    ),
  );
}
