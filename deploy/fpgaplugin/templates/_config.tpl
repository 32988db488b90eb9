{{/*
Fails on a number anywhere in a value, given as (list path value). Helm has parsed it by now, so
0x0010 would reach the daemon as 16, which it reads as hex: another card's ID.
*/}}
{{- define "fpgaplugin.refuseNumbers" -}}
{{- $path := first . -}}
{{- $value := last . -}}
{{- if or (kindIs "map" $value) (kindIs "slice" $value) -}}
{{- range $key, $item := $value -}}
{{- include "fpgaplugin.refuseNumbers" (list (printf "%s.%v" $path $key) $item) -}}
{{- end -}}
{{- else if or (kindIs "float64" $value) (kindIs "int64" $value) (kindIs "int" $value) (typeIs "json.Number" $value) -}}
{{- fail (printf "%s needs quotes (or --set-string), since Helm reads it as the number %v" $path $value) -}}
{{- end -}}
{{- end -}}

{{- define "fpgaplugin.checkConfig" -}}
{{- /* The pod's variables and mounts decide these, so the file's word would be lost or wrong. */ -}}
{{- $taken := concat (include "fpgaplugin.settings" . | fromYaml | keys) (list "cdi" "cdi-dir" "jtag" "state-dir" "cgroup-root" "bitstream-dir" "host-root" "clean" "clean-between" "recover" "recover-after" "host-dev-root" "node-name") -}}
{{- range $key, $value := .Values.config -}}
{{- $setting := $key | lower | replace "_" "-" -}}
{{- if has $setting $taken -}}
{{- fail (printf "config.%s cannot be set in the config file, because the chart sets it: use the chart's own value (see values.yaml)" $key) -}}
{{- end -}}
{{- if not (has $setting (list "poll-interval" "hold-down" "temperature-limit")) -}}
{{- include "fpgaplugin.refuseNumbers" (list (print "config." $key) $value) -}}
{{- end -}}
{{- end -}}
{{- end -}}
