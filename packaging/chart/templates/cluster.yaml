{{- if not .Values.kubeconfig.secret }}
{{- /* Templates, unlike crds/, are upgraded. They are kept on uninstall, so that pools and Machines are too. */}}
{{- range splitList "\n---\n" (.Files.Get "files/crds.yaml") }}
{{- $definition := fromYaml . }}
{{- if $definition }}
{{- $_ := set $definition.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toJson $definition }}
{{- end }}
{{- end }}
{{- range $file := list "policies" "rbac" }}
{{- range splitList "\n---\n" ($.Files.Get (printf "files/%s.yaml" $file)) }}
{{- $object := fromYaml . }}
{{- $isTurnedOff := and (eq $object.metadata.name "muster:steering") (eq (toString $.Values.steering) "false") }}
{{- if not (or (eq $object.kind "Namespace") $isTurnedOff) }}
---
{{ replace "muster-system" $.Release.Namespace . }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
