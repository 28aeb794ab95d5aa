apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tailwise
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tailwise}
