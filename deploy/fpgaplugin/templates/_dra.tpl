{{/* `dra` is absent from values that `--reuse-values` carries over from release 0.1.0. */}}

{{/* The daemon's settings that `dra` stands for. Those that are off are left out. */}}
{{- define "fpgaplugin.draSettings" -}}
{{- $dra := .Values.dra | default dict }}
{{- $taints := $dra.taints | default "none" }}
{{- if $dra.claimStatus }}
claim-status: "true"
{{- end }}
{{- if ne $taints "none" }}
taints: {{ $taints }}
{{- end }}
{{- with $dra.repairNamespaces }}
{{- if eq $taints "none" }}
{{- fail "dra.repairNamespaces needs dra.taints=no-schedule or evict, or no claim finds the card" }}
{{- end }}
repair-namespaces: {{ join "," . | quote }}
{{- end }}
{{- if and (include "fpgaplugin.store" .) (or $dra.aliasClasses $dra.resourceClasses) }}
pod-functions: "true"
{{- end }}
{{- end -}}

{{/* The extended resources that get a class, as a map from each name to its entry. */}}
{{- define "fpgaplugin.extendedResources" -}}
{{- $dra := .Values.dra | default dict -}}
{{- $found := dict -}}
{{- range $dra.resourceClasses -}}
{{- if hasKey $found .name }}{{ fail (printf "dra.resourceClasses has %s twice" .name) }}{{ end -}}
{{- $_ := set $found .name . -}}
{{- end -}}
{{- /* As in the daemon, keys have any letter case, and one alias can stand for a list. */ -}}
{{- range $key, $aliases := .Values.config -}}
{{- if and $dra.aliasClasses $aliases (eq (lower $key) "aliases") -}}
{{- range ternary $aliases (list $aliases) (kindIs "slice" $aliases) -}}
{{- range $field, $name := . -}}
{{- if and (eq (lower $field) "name") (not (hasKey $found (trim $name))) -}}
{{- $_ := set $found (trim $name) (dict "name" (trim $name)) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- toJson $found -}}
{{- end -}}

{{/* example.com/u55c gives u55c.example.com. A name that has to be changed to fit gets a hash. */}}
{{- define "fpgaplugin.className" -}}
{{- $label := regexReplaceAll "[^a-z0-9-]" (base . | lower) "-" -}}
{{- if ne $label (base .) }}{{ $label = print $label "-" (sha256sum . | trunc 8) }}{{ end -}}
{{ $label }}.{{ dir . }}.fpga.fpgaplugin.io
{{- end -}}

{{/* A text as the daemon cuts it for an attribute, which holds 64 bytes. */}}
{{- define "fpgaplugin.attribute" -}}
{{- if gt (len .) 64 }}{{ trunc 55 . }}~{{ sha256sum . | trunc 8 }}{{ else }}{{ . }}{{ end -}}
{{- end -}}
