{{- if .Values.reporters }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: poolwright-reporter, namespace: {{ toJson .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: poolwright-reporter}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: poolwright-reporter}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: poolwright-reporter}
subjects: [{kind: ServiceAccount, name: poolwright-reporter, namespace: {{ toJson .Release.Namespace }}}]
---
# RBAC cannot say "its own node", but a pod's token names the node that it runs on.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: poolwright-reporter}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}]
  matchConditions:
    - name: is-reporter
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:poolwright-reporter'
  validations:
    - expression: object.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      message: a reporter may write only its own node
    - expression: >-
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?annotations == oldObject.metadata.?annotations
      message: a reporter may not change labels or annotations
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: poolwright-reporter}
spec: {policyName: poolwright-reporter, validationActions: [Deny]}
{{- end }}
{{- range .Values.reporters }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: "poolwright-reporter-{{ .name }}", namespace: {{ toJson $.Release.Namespace }}}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: poolwright-reporter, app.kubernetes.io/component: {{ toJson .name }}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: poolwright-reporter, app.kubernetes.io/component: {{ toJson .name }}}
    spec:
      serviceAccountName: poolwright-reporter
      priorityClassName: poolwright
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      nodeSelector: {{ toJson .nodeSelector }}
      hostNetwork: {{ toJson .hostNetwork }}
      tolerations: [{operator: Exists}]
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: reporter
          image: "{{ $.Values.image.repository }}:{{ $.Values.image.tag }}"
          args:
            - report-condition
            {{- range .args }}
            - {{ toJson . }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: METRICS_BIND_ADDRESS, value: "0"}
          resources:
            requests: {cpu: 5m, memory: 16Mi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}
