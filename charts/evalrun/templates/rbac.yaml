{{- $name := include "evalrun.name" . }}
{{- $kind := ternary "ClusterRole" "Role" (empty .Values.namespaces) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "evalrun.labels" . | nindent 4 }}
---
# The records that `evalrun images record` makes.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-image-records
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "evalrun.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-image-records
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "evalrun.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-image-records}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- range $namespace := .Values.namespaces | default (list "") }}
{{- $metadata := dict "labels" (include "evalrun.labels" $ | fromYaml) }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}-operator
  {{- toYaml $metadata | nindent 2 }}
rules:
  # `patch` on the resources themselves is for finalizers.
  - apiGroups: [evalrun.dev]
    resources: [evalruns]
    verbs: [get, list, watch, patch]
  - apiGroups: [evalrun.dev]
    resources: [evalsandboxes]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [evalrun.dev]
    resources: [evalruns/status, evalsandboxes/status]
    verbs: [patch]
  - apiGroups: [evalrun.dev]
    resources: [evalruns/finalizers, evalsandboxes/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, secrets, services]
    verbs: [get, create, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [events, serviceaccounts]
    verbs: [create]
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [evalrun-recorder]
    verbs: [get, patch]
  # Sandboxes are pulled with the secrets of `default`, as other pods are.
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [default, evalrun-sandbox]
    verbs: [get]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [get, create, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [{{ lower $kind }}s]
    resourceNames: [{{ $name }}-recorder]
    verbs: [bind]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}-operator
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}-operator}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
---
# The operator binds this in a run's namespace, for as long as the run lasts.
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}-recorder
  {{- toYaml $metadata | nindent 2 }}
rules:
  - apiGroups: [evalrun.dev]
    resources: [evalsandboxes]
    verbs: [list, watch, create, patch]
{{- end }}
