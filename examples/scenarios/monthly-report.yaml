# The report runs on the first of the month, on a node that exists only for it.
#   poolwright simulate -f examples/incidents/pools.yaml -f examples/incidents/api.yaml -f examples/scenarios/monthly-report.yaml
# yaml-language-server: $schema=../../schemas/scenario.json
apiVersion: poolwright.dev/v1alpha1
kind: Scenario
metadata:
  name: monthly-report
spec:
  start: 2026-02-01T01:00:00Z
  duration: 3h
  workloads:
    - {workload: cronjob/monthly-report, runTime: 45m}
  expect:
    - maxPendingTime: {workload: cronjob/monthly-report, time: 3m}
    - maxCost: 1.50
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: monthly-report
spec:
  schedule: "0 2 1 * *"
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          nodeSelector: {example.com/profile: memory}
          tolerations:
            - {key: example.com/profile, value: memory, effect: NoSchedule}
          containers:
            - name: report
              image: example.com/incidents/report:1.0
              resources:
                requests: {cpu: "1", memory: 20Gi}
