{{- if .Values.crd.install }}
{{- /* Helm never upgrades what is in crds/, so the CRDs are templates. Deleting one would delete all its objects. */}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- range $kind := list "desirednodeclasses" "nodeclassrollouts" }}
{{- $crd := $.Files.Get (printf "files/%s.yaml" $kind) | fromYaml }}
{{- $_ := set $crd.metadata "annotations" $keep }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
