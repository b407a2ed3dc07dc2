apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9394"}
    spec:
      shareProcessNamespace: true
      # With the application's user and group, gcview needs no capability.
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: gcview
          image: gcview # Replace with your image.
          # A sidecar stops after the application, so it records the exit.
          restartPolicy: Always
          args: [monitor, --listen, "0.0.0.0:9394", --dir, /data/recording, --max-size, 512m]
          env:
            - {name: TMPDIR, value: /data}
          ports:
            - {name: gcview, containerPort: 9394}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: gcview, mountPath: /data}
      containers:
        - name: app
          image: app # Replace with your application.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        # It outlives an OOM kill of a container, but not the pod.
        - name: gcview
          emptyDir: {}
