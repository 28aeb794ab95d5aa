apiVersion: apps/v1
kind: Deployment
metadata:
  name: tailwise
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      automountServiceAccountToken: false
      # A Service called `tailwise` could otherwise set TAILWISE_PORT to a URL.
      enableServiceLinks: false
      # The pause before SIGTERM, the 25 s of draining, and some to spare.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: tailwise}
      containers:
        - name: server
          image: tailwise
          envFrom:
            - configMapRef: {name: tailwise}
          env:
            - {name: TAILWISE_AUTH_TOKEN_FILE, value: /secrets/auth/tokens}
            - {name: TAILWISE_TLS_CERT, value: /secrets/tls/tls.crt}
            - {name: TAILWISE_TLS_KEY, value: /secrets/tls/tls.key}
            - {name: TAILWISE_WORKERS, value: "1"}
            - {name: TAILWISE_METRICS_PORT, value: "9090"}
            # A client looks the name up again only as it reconnects, and so finds new pods.
            - {name: TAILWISE_CONNECTION_SECONDS, value: "60"}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: health, containerPort: 50052}
            - {name: metrics, containerPort: 9090}
          # The kubelet speaks no TLS, so the probes go to the health port.
          startupProbe:
            grpc: {port: 50052}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          readinessProbe:
            grpc: {port: 50052}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          # Slower than the server's own replacement of a stuck worker.
          livenessProbe:
            grpc: {port: 50052}
            periodSeconds: 15
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Time for the pod to leave DNS before it refuses calls.
            preStop:
              sleep: {seconds: 10}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 3Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /data}
            - {name: scratch, mountPath: /tmp}
            - {name: auth, mountPath: /secrets/auth, readOnly: true}
            - {name: tls, mountPath: /secrets/tls, readOnly: true}
      volumes:
        - name: cache
          emptyDir: {sizeLimit: 2Gi}
        - name: scratch
          emptyDir: {sizeLimit: 1Gi}
        - name: auth
          secret: {secretName: tailwise-auth, defaultMode: 0440}
        - name: tls
          secret: {secretName: tailwise-tls, defaultMode: 0440}
