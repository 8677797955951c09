{{- define "ferrymq.name" -}}
{{ contains "ferrymq" .Release.Name | ternary .Release.Name (printf "%s-ferrymq" .Release.Name) }}
{{- end }}

{{- define "ferrymq.secret" -}}
{{ .Values.auth.existingSecret | default (include "ferrymq.name" .) }}
{{- end }}

{{- define "ferrymq.labels" -}}
app.kubernetes.io/name: ferrymq
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/*
A JSON array of the groups, each with the defaults filled in, and with
  id         the name of its StatefulSet and its Service
  address    its group address
  domain     what follows a pod's name in its host name
  peerPorts  those of its nodes, from node 1
  selector   the labels of its pods
*/}}
{{- define "ferrymq.groups" -}}
{{- $groups := list }}
{{- $names := dict }}
{{- $externals := list }}
{{- range .Values.groups }}
  {{- $group := mergeOverwrite (deepCopy $.Values.defaults) (deepCopy .) }}
  {{- $settings := dict }}
  {{- range list $.Values.defaults.settings .settings }}
    {{- $flat := dict }}
    {{- include "ferrymq.flatten" (list $flat "" (default dict .)) }}
    {{- range $key, $value := $flat }}{{ $_ := set $settings $key $value }}{{ end }}
  {{- end }}
  {{- $_ := set $group "settings" $settings }}
  {{- if hasKey $names .name }}{{ fail (printf "two groups are named %s" .name) }}{{ end }}
  {{- $_ := set $names .name true }}
  {{- $id := printf "%s-%s" (include "ferrymq.name" $) .name }}
  {{- if gt (len $id) 52 }}
    {{- fail (printf "%s is over the 52 characters that a StatefulSet's name may have; shorten the release's or the group's" $id) }}
  {{- end }}
  {{- $suffix := printf "%s.svc.%s" $.Release.Namespace $.Values.clusterDomain }}
  {{- $domain := printf "%s-peers.%s" $id $suffix }}
  {{- $peerPorts := list }}
  {{- range until (int $group.nodes) }}
    {{- $peerPorts = append $peerPorts (printf "%s-%d.%s:10912" $id . $domain) }}
  {{- end }}
  {{- $selector := dict "app.kubernetes.io/name" "ferrymq" "app.kubernetes.io/instance" $.Release.Name "ferrymq/group" .name }}
  {{- $derived := dict "id" $id "address" (printf "%s.%s" $id $suffix) "domain" $domain "peerPorts" $peerPorts "selector" $selector }}
  {{- $groups = append $groups (merge $derived $group) }}
  {{- $externals = append $externals $group.external.address }}
{{- end }}
{{- if not (has (len (uniq (compact $externals))) (list 0 (len $groups))) }}
  {{- fail "clients are routed to every group, so give each an external.address of its own, or none" }}
{{- end }}
{{- toJson $groups }}
{{- end }}

{{/* Takes a map to fill, a key's prefix, and settings whose keys have dots or are nested, as `helm --set` leaves them. */}}
{{- define "ferrymq.flatten" -}}
{{- $flat := first . }}
{{- $prefix := index . 1 }}
{{- range $name, $value := last . }}
  {{- $key := print $prefix $name }}
  {{- if kindIs "map" $value }}
    {{- include "ferrymq.flatten" (list $flat (print $key ".") $value) }}
  {{- else if hasKey $flat $key }}
    {{- fail (printf "the setting %s is given both with dots and nested; keep one, or escape the dots in --set" $key) }}
  {{- else }}
    {{- $_ := set $flat $key $value }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "ferrymq.settings" -}}
{{- range $key, $value := . }}
{{- if kindIs "slice" $value }}
- {{ printf "--set=%s=%s" $key (join "," $value) | quote }}
{{- else if not (kindIs "invalid" $value) }}
- {{ printf "--set=%s=%s" $key (kindIs "string" $value | ternary $value (toJson $value)) | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* What the pods of the nodes and of the job have in common. */}}
{{- define "ferrymq.pod" -}}
automountServiceAccountToken: false
# They would be FERRYMQ_* variables, which are taken for settings.
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "ferrymq.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{/* Whole directories: a file that is mounted by subPath never changes. */}}
{{- define "ferrymq.mounts" -}}
- { name: secrets, mountPath: /etc/ferrymq/secrets, readOnly: true }
{{- if .Values.tls.secretName }}
- { name: tls, mountPath: /etc/ferrymq/tls, readOnly: true }
{{- end }}
{{- end }}

{{- define "ferrymq.volumes" -}}
- name: secrets
  secret: { secretName: {{ include "ferrymq.secret" . | quote }}, defaultMode: 288 }
{{- with .Values.tls.secretName }}
- name: tls
  secret: { secretName: {{ quote . }}, defaultMode: 288 }
{{- end }}
{{- end }}

{{/* The variables with which a `ferrymq` command acts as the administrator. Takes the root and a group. */}}
{{- define "ferrymq.administrator" -}}
{{- $root := first . -}}
- { name: FERRYMQ_SERVER, value: {{ (last .).address | quote }} }
- { name: FERRYMQ_ACCESS_KEY, value: {{ $root.Values.auth.adminKey | quote }} }
- name: FERRYMQ_SECRET_KEY
  valueFrom:
    secretKeyRef: { name: {{ include "ferrymq.secret" $root | quote }}, key: admin.secret }
{{- if $root.Values.tls.secretName }}
- { name: FERRYMQ_CA, value: /etc/ferrymq/tls/ca.crt }
{{- end }}
{{- end }}
