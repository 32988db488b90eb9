{{- /* Makes no object. The "-0" admits a vendor's suffix, as in v1.34.2-eks-1, which is no pre-release. */ -}}
{{- $version := .Capabilities.KubeVersion.Version -}}
{{- $remedy := "upgrade it, or set ignoreKubeVersion=true; with no cluster, give `helm template` a --kube-version" -}}
{{- if not .Values.ignoreKubeVersion -}}
{{- if and (include "fpgaplugin.usesDra" .) (not (semverCompare ">=1.34.2-0" $version)) -}}
{{- fail (printf "api=dra needs Kubernetes 1.34.2 or later, since earlier kubelets lack its API or hang on a driver that has been idle for 30 minutes. This is %s: %s" $version $remedy) -}}
{{- end -}}
{{- if and .Values.cdi (not (semverCompare ">=1.29.0-0" $version)) -}}
{{- fail (printf "cdi=true needs Kubernetes 1.29 or later, since earlier kubelets would start each pod without its device. This is %s: %s" $version $remedy) -}}
{{- end -}}
{{- end -}}
