apiVersion: apps/v1
kind: Deployment
metadata:
  name: outboard
  namespace: outboard
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: outboard}
  template:
    metadata:
      labels: {app.kubernetes.io/name: outboard}
    spec:
      serviceAccountName: outboard
      # The Service would otherwise add variables that begin with OUTBOARD_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: outboard}
      containers:
        - name: outboard
          image: outboard
          args: [serve, --listen, "0.0.0.0:7700", --config, /etc/outboard/outboard.toml]
          ports:
            - {name: http, containerPort: 7700}
          # Providers' keys, such as ANTHROPIC_API_KEY, go in the same Secret.
          envFrom:
            - secretRef: {name: outboard}
          env:
            - name: OUTBOARD_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: outboard, key: OUTBOARD_DATABASE_URL}
            - name: OUTBOARD_TOKEN
              valueFrom:
                secretKeyRef: {name: outboard, key: OUTBOARD_TOKEN}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: OUTBOARD_NODE_URL, value: "http://$(POD_IP):7700"}
            - {name: OUTBOARD_DATA_DIR, value: /var/lib/outboard/data}
            - {name: OUTBOARD_LOG_FORMAT, value: json}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Lets the Service drop the node before SIGTERM makes it hand over.
            preStop:
              sleep: {seconds: 3}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/outboard, readOnly: true}
            - {name: data, mountPath: /var/lib/outboard}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: outboard}
        # Only caches, such as mirrors of repositories.
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: outboard
  namespace: outboard
spec:
  selector: {app.kubernetes.io/name: outboard}
  ports:
    - {name: http, port: 7700, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: outboard
  namespace: outboard
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: outboard}
