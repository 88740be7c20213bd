{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "keeper.metadata" (list . .Release.Namespace .Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "keeper.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "keeper.metadata" (list . .Release.Namespace .Values.prometheusRule.labels) }}
spec:
  {{- $options := .Values.prometheusRule }}
  {{- $file := .Files.Get "files/alerts.yaml" | fromYaml }}
  {{- range $rule := (first $file.groups).rules }}
    {{- with $options.clusterLabels }}
      {{- $_ := set $rule "expr" (regexReplaceAll "\\b(by|on) \\(" $rule.expr (printf "${0}%s, " (join ", " .))) }}
    {{- end }}
    {{- with $options.runbookUrl }}
      {{- $link := printf "%s#%s" . (lower $rule.alert) }}
      {{- $_ := set $rule.annotations "runbook" $link }}
      {{- $_ := set $rule.annotations "runbook_url" $link }}
    {{- end }}
    {{- $_ := merge $rule.labels ($options.alertLabels | default dict) }}
  {{- end }}
  {{- toYaml $file | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "keeper.metadata" (list . .Release.Namespace .Values.dashboard.labels) }}
data:
  nodeclass-keeper.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
