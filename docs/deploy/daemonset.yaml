apiVersion: v1
kind: Namespace
metadata:
  name: gcview
  # The baseline level forbids hostPID, hostPath and these capabilities.
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gcview
  namespace: gcview
spec:
  selector:
    matchLabels: {app: gcview}
  template:
    metadata:
      labels: {app: gcview}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9394"}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
      containers:
        - name: gcview
          image: gcview # Replace with your image.
          args: [monitor, --listen, "0.0.0.0:9394", --dir, /data/recording]
          env:
            - {name: TMPDIR, value: /data}
          ports:
            - {name: gcview, containerPort: 9394}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            # Added capabilities are effective only for root.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities: {drop: [ALL], add: [SYS_PTRACE, DAC_READ_SEARCH]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          hostPath: {path: /var/lib/gcview, type: DirectoryOrCreate}
