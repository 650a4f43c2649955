{{- /* What the operator may do in each namespace that it watches. */}}
{{- define "warren.namespacedRules" }}
  - apiGroups: [warrenmq.io]
    resources: [rabbitclusters]
    verbs: [get, list, watch]
  # patch is for finalizers.
  - apiGroups: [warrenmq.io]
    resources: [tenants, vhosts, users, permissions, exchanges, queues, bindings, policies, operatorpolicies, topicpermissions, superstreams, shovels, federations]
    verbs: [get, list, watch, patch]
  - apiGroups: [warrenmq.io]
    resources:
      - rabbitclusters/status
      - tenants/status
      - vhosts/status
      - users/status
      - permissions/status
      - exchanges/status
      - queues/status
      - bindings/status
      - policies/status
      - operatorpolicies/status
      - topicpermissions/status
      - superstreams/status
      - shovels/status
      - federations/status
    verbs: [patch]
  # A Tenant's owner.
  - apiGroups: [warrenmq.io]
    resources: [users, permissions]
    verbs: [create, delete]
  # A cluster's children. The garbage collector deletes them, but a StatefulSet is replaced when volumes grow.
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [services, secrets]
    verbs: [get, list, watch, create, patch]
  # To restart pods one at a time, to grow claims, and to remove the claim of a node that has left. Patching a
  # pod makes the kubelet mount a renewed certificate at once.
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [list, watch, patch, delete]
  # To see that a namespace is being deleted.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "warren.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "warren.clusterMetadata" . | nindent 2 }}
rules:
  # The zone of a pod's node.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  {{- if not .Values.watchNamespaces }}
  {{- include "warren.namespacedRules" . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "warren.clusterMetadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "warren.name" . }}
subjects:
  {{- include "warren.subjects" . | nindent 2 }}
---
# Leader election. Kubernetes cannot limit create by name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "warren.metadata" . | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [warren-operator]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "warren.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "warren.name" . }}
subjects:
  {{- include "warren.subjects" . | nindent 2 }}
{{- range .Values.watchNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "warren.watchMetadata" $ | nindent 2 }}
  namespace: {{ . | quote }}
rules:
  {{- include "warren.namespacedRules" $ }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "warren.watchMetadata" $ | nindent 2 }}
  namespace: {{ . | quote }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "warren.name" $ }}-watch
subjects:
  {{- include "warren.subjects" $ | nindent 2 }}
{{- end }}
