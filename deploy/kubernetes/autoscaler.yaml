apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: tailwise
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: tailwise}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    # A pod has one worker, which fills one core.
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
