# The API through which a city's residents report incidents.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: incident-api
spec:
  replicas: 4
  selector:
    matchLabels:
      app: incident-api
  template:
    metadata:
      labels:
        app: incident-api
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: incident-api
      containers:
        - name: api
          image: example.com/incidents/api:1.0
          ports:
            - containerPort: 8080
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: incident-api
spec:
  minAvailable: 2
  selector:
    matchLabels:
      app: incident-api
