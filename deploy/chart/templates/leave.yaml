# Wakes every workload and points its front straight at its pods, before wakegate is removed.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Values.name }}-leave
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "wakegate.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    # A Job that failed stays, for its log.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    # The log names the workloads that stay asleep.
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  backoffLimit: 1
  # Within the five minutes that Helm waits for a hook.
  activeDeadlineSeconds: 280
  template:
    metadata:
      labels:
        {{- include "wakegate.labels" . | nindent 8 }}
        app.kubernetes.io/component: leave
    spec:
      {{- include "wakegate.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: leave
          {{- include "wakegate.container" . | nindent 10 }}
          args:
            - leave
            {{- include "wakegate.installFlags" . | nindent 12 }}
