{{/*
Each hook depends on a `lookup`, which finds nothing under `helm template`: whoever applies that
output would otherwise run the hook at once.
*/}}

{{/* The annotations of a Job that is a hook of the given kind. One that failed stays, for its log. */}}
{{- define "fpgaplugin.hookJob" -}}
helm.sh/hook: {{ . }}
helm.sh/hook-weight: "1"
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
helm.sh/hook-output-log-policy: hook-failed,hook-succeeded
{{- end -}}

{{/*
The `command` of a hook whose `args` are those of fpgaplugin. `image.tag` can keep an image that is
older than the chart and lacks the command, which must not stop an upgrade or an uninstall.
*/}}
{{- define "fpgaplugin.hookCommand" -}}
- sh
- -c
- |
  case `fpgaplugin "$1" --help 2>&1` in
    *"No such command"*) echo "skipped: this image has no 'fpgaplugin $1'" ;;
    *) exec fpgaplugin "$@" ;;
  esac
- hook
{{- end -}}

{{- define "fpgaplugin.hookPod" -}}
{{ include "fpgaplugin.plainPod" . }}
restartPolicy: Never
securityContext: {runAsNonRoot: true, runAsUser: 65534, runAsGroup: 65534}
{{- end -}}
