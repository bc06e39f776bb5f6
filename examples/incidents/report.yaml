# The monthly report. On the sandbox it finishes after 30 seconds.
apiVersion: v1
kind: Pod
metadata:
  name: monthly-report
spec:
  restartPolicy: Never
  nodeSelector:
    example.com/profile: memory
  tolerations:
    - key: example.com/profile
      value: memory
      effect: NoSchedule
  containers:
    - name: report
      image: example.com/incidents/report:1.0
      resources:
        requests:
          cpu: "1"
          memory: 20Gi
