{{- $own := dict "listen" "0.0.0.0:9486" "usersPerGpu" .Values.podsPerGpu "lendGpus" .Values.donors }}
{{- range $name := append (keys $own) "socket" }}
{{- if hasKey $.Values.config $name }}
{{- fail (printf "config.%s is the chart's to set (see podsPerGpu and donors)" $name) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  config.json: {{ merge $own .Values.config | toJson | quote }}
  {{- if kindIs "map" .Values.emulate }}
  machine.json: {{ toJson .Values.emulate | quote }}
  {{- end }}
