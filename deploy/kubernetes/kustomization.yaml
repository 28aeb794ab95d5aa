# Set your image and your models here, and create the two secrets. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, autoscaler.yaml, disruption-budget.yaml]
labels:
  - pairs: {app.kubernetes.io/name: tailwise}
    includeSelectors: true
images:
  - name: tailwise
    newName: registry.example/tailwise
    newTag: 0.5.0
configMapGenerator:
  - name: tailwise
    literals:
      # By default MLflow answers to this full name of its Service, but not to `mlflow`.
      - MLFLOW_TRACKING_URI=http://mlflow.default.svc.cluster.local:5000
      - TAILWISE_MODELS=models:/stock@champion
