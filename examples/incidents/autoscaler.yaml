# Short waits, so that you can watch nodes leave. In production keep the defaults of 10m.
apiVersion: poolwright.dev/v1alpha1
kind: Autoscaler
metadata:
  name: default
spec:
  scaleDownUnneededTime: 20s
  scaleDownDelayAfterAdd: 20s
