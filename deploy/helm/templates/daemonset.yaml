{{- define "huvm.container" -}}
image: {{ required "set image to one that is built from deploy/Containerfile" .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
# Root, because the kubelet's sockets are root's, but with no capability.
securityContext:
  runAsUser: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: huvm, app.kubernetes.io/instance: {{ .Release.Name | quote }} }
  template:
    metadata:
      labels: { app.kubernetes.io/name: huvm, app.kubernetes.io/instance: {{ .Release.Name | quote }} }
      annotations:
        # A change of the config restarts the daemon, which disturbs no job.
        checksum/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "9486"
    spec:
      # NVML numbers processes as the node does.
      hostPID: true
      automountServiceAccountToken: false
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: daemon
          {{- include "huvm.container" . | nindent 10 }}
          args:
            - daemon
            - --config=/etc/huvm/config.json
            - --pod-resources=/var/lib/kubelet/pod-resources/kubelet.sock
            {{- with .Values.emulate }}
            - {{ print "--emulate=" (kindIs "map" . | ternary "/etc/huvm/machine.json" .) | quote }}
            {{- end }}
          env:
            - { name: NVIDIA_VISIBLE_DEVICES, value: all }
          ports:
            - { name: metrics, containerPort: 9486 }
          readinessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.daemonResources }}
          volumeMounts:
            - { name: sockets, mountPath: /run/huvm }
            - { name: config, mountPath: /etc/huvm }
            - { name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true }
        - name: device-plugin
          {{- include "huvm.container" . | nindent 10 }}
          args:
            - device-plugin
            - --resource={{ .Values.resource }}
            - --pods-per-gpu={{ .Values.podsPerGpu }}
            {{- with .Values.gpus }}
            - {{ print "--gpus=" (join "," .) | quote }}
            {{- end }}
            {{- if .Values.cdi }}
            - --cdi
            {{- end }}
          resources: {{ toJson .Values.pluginResources }}
          # The plugin tells the kubelet the first two paths, so they are the same here as on the node.
          volumeMounts:
            - { name: sockets, mountPath: /run/huvm }
            - { name: libraries, mountPath: /var/lib/huvm }
            - { name: plugins, mountPath: /var/lib/kubelet/device-plugins }
      volumes:
        - name: config
          configMap: { name: {{ .Release.Name | quote }} }
        - name: sockets
          hostPath: { path: /run/huvm, type: DirectoryOrCreate }
        - name: libraries
          hostPath: { path: /var/lib/huvm, type: DirectoryOrCreate }
        # The kubelet keeps this folder in the same place, whatever its --root-dir.
        - name: plugins
          hostPath: { path: /var/lib/kubelet/device-plugins, type: Directory }
        - name: pod-resources
          hostPath: { path: {{ print .Values.kubeletFolder "/pod-resources" | quote }}, type: Directory }
