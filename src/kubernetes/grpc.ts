// The kubelet's services, which are gRPC over Unix sockets.
import { join } from 'node:path';
import { Client, credentials } from '@grpc/grpc-js';
import { loadSync, type ServiceDefinition } from '@grpc/proto-loader';
import { packageRoot } from '../paths.js';

const ANSWER_MS = 10_000;

const protocols = ['device-plugin', 'pod-resources'].map((name) => join(packageRoot, `src/kubernetes/${name}.proto`));
const definitions = loadSync(protocols, { defaults: true });

export const registration = definitions['v1beta1.Registration'] as ServiceDefinition;
export const devicePlugin = definitions['v1beta1.DevicePlugin'] as ServiceDefinition;
export const podResources = definitions['v1.PodResourcesLister'] as ServiceDefinition;

/** Each call has a connection of its own, because a restart of the kubelet replaces its sockets. */
export function call<Answer>(socket: string, method: ServiceDefinition[string], request: object): Promise<Answer> {
  const client = new Client(`unix:${socket}`, credentials.createInsecure(), { 'grpc.use_local_subchannel_pool': 1 });
  const { path, requestSerialize, responseDeserialize } = method;
  const deadline = Date.now() + ANSWER_MS;
  return new Promise<Answer>((resolve, reject) =>
    client.makeUnaryRequest(path, requestSerialize, responseDeserialize, request, { deadline }, (error, answer) =>
      error ? reject(error) : resolve(answer as Answer),
    ),
  ).finally(() => client.close());
}
