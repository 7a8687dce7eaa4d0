{{- define "muster.selector" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* A cluster has one scaler of its own, and its RBAC names the Service. One namespace may hold many for others. */}}
{{- define "muster.name" -}}
{{ if .Values.kubeconfig.secret }}{{ .Release.Name }}{{ else }}muster{{ end }}
{{- end }}

{{/* Helm reads an id in a values file as a float, and would print a large one with an exponent. */}}
{{- define "muster.nameOrId" -}}
{{ if kindIs "string" . }}{{ . }}{{ else }}{{ int64 . }}{{ end }}
{{- end }}

{{- define "muster.list" -}}
{{ range $index, $item := . }}{{ if $index }},{{ end }}{{ include "muster.nameOrId" $item }}{{ end }}
{{- end }}
