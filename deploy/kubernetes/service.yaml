apiVersion: v1
kind: Service
metadata:
  name: tailwise
spec:
  # Headless: DNS gives every ready pod, and the client spreads its calls over them. A cluster IP
  # would balance connections only, and gRPC keeps one.
  clusterIP: None
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: metrics, port: 9090, targetPort: metrics}
